"""A stored run's model with its preparation, for new rows."""

import json
import shlex
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fedro_flwr._util.draws import generator
from fedro_flwr._util.words import count
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.store.files import reading
from fedro_flwr.store.layout import CONFIG, MODEL, PREPARATION, Damaged, check_format
from fedro_flwr.store.reading import Run
from fedro_flwr.tasks.data.arrays import ArrayInputs
from fedro_flwr.tasks.data.given import GivenInputs
from fedro_flwr.tasks.data.image_inputs import ImageInputs
from fedro_flwr.tasks.data.preparation import Preparation
from fedro_flwr.tasks.data.table.inputs import TableInputs
from fedro_flwr.tasks.evaluation import predict
from fedro_flwr.tasks.examples import Examples, Pixels
from fedro_flwr.tasks.inputs import suited_to
from fedro_flwr.tasks.models import build_model
from fedro_flwr.tasks.parameters import to_tensor
from fedro_flwr.tasks.training import seeded_torch

_Stored = Preparation[TableInputs | ArrayInputs | ImageInputs | GivenInputs]


class CannotPredict(UsageError):
    """The run is sound, but lacks something that predicting needs."""


class Predictor:
    def __init__(self, run: Run, model: Part | None = None) -> None:
        """`model` stands in for the one that the run names."""
        self._run, self.preparation = run, _preparation(run)
        self._part, p = model or model_part(run), self.preparation
        if self._part.name.startswith("notebook.") and not self._part.instance:
            raise CannotPredict(
                f"the model of {run.path} was an object in Python; give it again, as in "
                "lab.load_run(folder, model=...)"
            )
        with seeded_torch(generator(run.settings["seed"], "model")):
            outputs = len(p.label.classes) or prod(p.target_shape)
            self.model = with_weights(build_model(self._part, p.input_shape, lambda: outputs), run)

    def outputs(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> Tensor:
        """With the classes, if there are any, along the last axis."""
        p = self.preparation
        if keys and not isinstance(p.inputs, TableInputs):
            raise UsageError(f"data.{min(keys)} is for tables, and this model takes none")
        x = to_tensor(np.ascontiguousarray(p.inputs.prepare(rows, keys, notes)))
        pixels = p.pixels and Pixels(torch.tensor(p.pixels[0]), torch.tensor(p.pixels[1]), False)
        new = Examples(x, torch.zeros(len(x)), pixels, p.inputs.widths)
        (new,) = suited_to(self.model, self._part, self._run.settings["data"], new)
        found = predict(self.model, new).double()
        if faulty := (~found.isfinite()).reshape(len(x), -1).any(1).sum():
            raise UsageError(f"the model gives no finite answer for {count(int(faulty), 'row')}")
        if not p.label.classes:
            return found.reshape(len(x), *p.target_shape)
        return found.movedim(p.class_axis, -1)[..., : len(p.label.classes)]

    def answers(self, outputs: Tensor) -> np.ndarray:
        if not (label := self.preparation.label).classes:
            return label.quantities(outputs.numpy())
        are_texts = isinstance(label.classes[0], str)
        return np.array(label.classes, object if are_texts else None)[outputs.argmax(-1).numpy()]

    def probabilities(self, outputs: Tensor) -> pd.DataFrame:
        if not (classes := self.preparation.label.classes) or outputs.ndim != 2:
            raise UsageError("only a model that gives each row one class has probabilities")
        return pd.DataFrame(outputs.softmax(1).numpy(), columns=classes)


def model_part(run: Run) -> Part:
    options = {k[6:]: v for k, v in run.settings.items() if k.startswith("model.")}
    return Part(run.settings["model"], options)


def with_weights(model: nn.Module, run: Run) -> nn.Module:
    try:
        model.load_state_dict(load_file(run.path / MODEL))
    except (OSError, SafetensorError) as error:
        raise Damaged(run.path / MODEL, error) from error
    except RuntimeError as error:
        raise CannotPredict(f"the weights of {run.path} do not fit this model: {error}") from error
    return model.eval()


def _preparation(run: Run) -> _Stored:
    if run.status != "finished":
        raise CannotPredict(f"{run.path} has no model to predict with: its status is {run.status}")
    if run.settings["data"] == "quadratic":
        raise CannotPredict("data=quadratic has no rows to predict for")
    if not (run.path / PREPARATION).exists():
        replay = shlex.quote(f"experiment={run.path / CONFIG}")
        raise CannotPredict(
            f"{run.path} was stored without its preparation, so its model cannot take raw rows. "
            f"To get one, repeat the run: python -m fedro_flwr.run {replay} out=NEW_FOLDER"
        )
    with reading(run.path / PREPARATION) as file:
        return TypeAdapter(_Stored).validate_python(
            check_format(json.loads(file.read_bytes()), file)
        )
