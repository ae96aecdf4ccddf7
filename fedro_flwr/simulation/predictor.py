"""A stored run's model with its preparation, for new rows."""

import json
import shlex
from collections.abc import Sequence
from copy import copy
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
from fedro_flwr._util.words import count, listed
from fedro_flwr.data.arrays import ArrayInputs
from fedro_flwr.data.given import GivenInputs, NamedInputs
from fedro_flwr.data.images.inputs import ImageInputs
from fedro_flwr.data.preparation import Preparation
from fedro_flwr.data.table.inputs import TableInputs
from fedro_flwr.errors import UsageError, normalise
from fedro_flwr.models.builtin import MODELS, build_model
from fedro_flwr.models.parameters import to_tensor
from fedro_flwr.settings import Part
from fedro_flwr.settings.part import targets_in
from fedro_flwr.store.files import reading
from fedro_flwr.store.layout import CONFIG, MODEL, PREPARATION, Damaged, check_format
from fedro_flwr.store.reading import Run
from fedro_flwr.training.examples import Examples, Pixels
from fedro_flwr.training.inputs import suited_to
from fedro_flwr.training.local import seeded_torch
from fedro_flwr.training.prediction import predict
from fedro_flwr.user_code import UserObject

_Stored = Preparation[TableInputs | ArrayInputs | ImageInputs | GivenInputs | NamedInputs]


class CannotPredict(UsageError):
    """The run is sound, but lacks something that predicting needs."""


class Predictor:
    def __init__(self, run: Run, model: Part) -> None:
        self._run, self._part, self.preparation = run, model, _preparation(run)
        p = self.preparation
        with seeded_torch(generator(run.settings["seed"], "model")):
            outputs = len(p.label.classes) or prod(p.target_shape)
            self.model = with_weights(build_model(self._part, p.input_shape, lambda: outputs), run)

    def outputs(self, rows: Any, words: Sequence[str], notes: list[str]) -> Tensor:
        """The model's outputs, with any classes along the last axis. A table's blank row has NaN.

        The `words` are keys such as `data.missing=[-999]`. What the user should know joins `notes`.
        """
        p, keys = self.preparation, table_keys(words)
        if keys and not isinstance(p.inputs, TableInputs):
            raise UsageError(f"data.{min(keys)} is for tables, and this model takes none")
        x = to_tensor(np.ascontiguousarray(p.inputs.prepare(rows, keys, notes)))
        blank = x[:, 0].isnan() if isinstance(p.inputs, TableInputs) else torch.zeros(len(x)).bool()
        x = x.nan_to_num() if blank.any() else x
        pixels = p.pixels and Pixels(torch.tensor(p.pixels[0]), torch.tensor(p.pixels[1]), False)
        named = p.inputs if isinstance(p.inputs, NamedInputs) else None
        new = Examples(x, torch.zeros(len(x)), pixels, p.inputs.widths, named)
        model = copy(self.model) if named else self.model  # The user's model keeps its `forward`.
        (new,) = suited_to(model, self._part, self._run.settings["data"], new)
        found = predict(model, new).double()
        if faulty := (~found.isfinite()).reshape(len(x), -1).any(1).sum():
            raise UsageError(f"the model gives no finite answer for {count(int(faulty), 'row')}")
        found[blank] = torch.nan
        if not p.label.classes:
            return found.reshape(len(x), *p.target_shape)
        return found.movedim(p.class_axis, -1)[..., : len(p.label.classes)]

    def answers(self, outputs: Tensor) -> np.ndarray:
        if not (label := self.preparation.label).classes:
            return label.quantities(outputs.numpy())
        are_texts = isinstance(label.classes[0], str)
        found = np.array(label.classes, object if are_texts else None)[outputs.argmax(-1).numpy()]
        blank = outputs[..., 0].isnan().numpy()
        return np.where(blank, np.array(None), found) if blank.any() else found

    def probabilities(self, outputs: Tensor) -> pd.DataFrame:
        if not (classes := self.preparation.label.classes) or outputs.ndim != 2:
            raise UsageError("only a model that gives each row one class has probabilities")
        return pd.DataFrame(outputs.softmax(1).numpy(), columns=classes)


def model_part(run: Run, given: Any = None, allow_code: bool = False) -> Part:
    """The model that a stored run names, or the one that is `given` in its place.

    The folder may be somebody else's, so any code that only it names needs `allow_code`.
    """
    options = {k[6:]: v for k, v in run.settings.items() if k.startswith("model.")}
    part = Part(str(run.settings["model"]), options)
    if isinstance(given, str):
        part = Part(given, options)
    elif given is not None:
        part = Part("notebook.model", options, UserObject.of(given))
    elif part.name.startswith("notebook."):
        raise CannotPredict(
            f"the model of {run.path} was an object in Python; give it again, as in "
            "lab.load_run(folder, model=...)"
        )
    named = part.targets() if given is None else [*targets_in(options)]
    if named and not allow_code:
        again = f"name it yourself, as in model={part.name}, or " if named == [part.name] else ""
        raise CannotPredict(
            f"{run.path} names code to import and call: {listed(named, longest=200)}. If you "
            f"trust it, {again}add allow_code=true"
        )
    return part if part.custom else part.checked("model", part.builder("model", MODELS))


def with_weights(model: nn.Module, run: Run) -> nn.Module:
    try:
        model.load_state_dict(load_file(run.path / MODEL))
    except (OSError, SafetensorError) as error:
        raise Damaged(run.path / MODEL, error) from error
    except RuntimeError as error:
        raise CannotPredict(f"the weights of {run.path} do not fit this model: {error}") from error
    return model.eval()


def table_keys(words: Sequence[str]) -> dict[str, Any]:
    if strangers := [word for word in words if not (word.startswith("data.") and "=" in word)]:
        raise UsageError(f"{strangers[0]!r} is no key like data.missing=[-999]")
    pairs = (word.removeprefix("data.").partition("=") for word in words)
    return {normalise(key): None if value == "null" else value for key, _, value in pairs}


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
