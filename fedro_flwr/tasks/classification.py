"""Classification, with the training set split among the clients."""

from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fedro_flwr.draws import generator
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part, Settings
from fedro_flwr.tasks import partition
from fedro_flwr.tasks.data.loading import load_data
from fedro_flwr.tasks.evaluation import evaluate
from fedro_flwr.tasks.examples import Examples, Shard
from fedro_flwr.tasks.models import MODELS
from fedro_flwr.tasks.task import Task
from fedro_flwr.tasks.training import seeded_torch


class Classification(Task):
    def __init__(self, settings: Settings, device: torch.device) -> None:
        data = load_data(settings.data, settings.execution.data_root, device)
        self.classes, self._labels = data.classes, data.train.y.cpu().numpy()
        train, self._test = data.train, data.test

        shape = tuple(train.batch(slice(1))[0].shape[1:])
        with seeded_torch(generator(settings.seed, "model")):
            self.model = _build_model(settings.model, shape, len(self.classes)).to(device)
        if not settings.model.custom and settings.model.name != "mlp":
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            train, self._test = _channels_last(train), _channels_last(self._test)
        self.loss = cross_entropy

        held_out = _hold_out(self._labels, settings)
        self.validation = Shard(train, held_out) if len(held_out) else None
        self.shards = [Shard(train, each) for each in _split(self._labels, held_out, settings)]

    def evaluate(self) -> dict[str, float]:
        return evaluate(self.model, self._test, self.loss)

    def summary(self) -> dict[str, Any]:
        labels = (self._labels[shard.indices] for shard in self.shards)
        counts = [np.bincount(each, minlength=len(self.classes)).tolist() for each in labels]
        return {"classes": list(self.classes), "class_counts": counts}


def _build_model(part: Part, input_shape: tuple[int, ...], classes: int) -> nn.Module:
    """A builder is told the input's shape and the number of classes if it asks for them."""
    builder = part.resolve() if part.custom else MODELS[part.name]
    offered = {"input_shape": input_shape, "classes": classes}
    wanted = {key: offered[key] for key in offered.keys() & signature(builder).parameters.keys()}
    model = builder(**(wanted | part.arguments()))
    if not isinstance(model, nn.Module):
        raise UsageError(f"{part.name} must return a torch module, not {type(model).__name__}")
    return model


def _channels_last(examples: Examples) -> Examples:
    return replace(
        examples, pixels=examples.pixels and replace(examples.pixels, channels_last=True)
    )


def _hold_out(labels: np.ndarray, settings: Settings) -> np.ndarray:
    """The server's validation set: a uniform draw from the training pool."""
    if not settings.needs_validation:
        return np.array([], int)
    candidates = np.flatnonzero(labels < (settings.validation_classes or np.inf))
    if settings.validation_size > len(candidates):
        raise UsageError(f"validation_size can be at most {len(candidates)} with this data")
    return generator(settings.seed, "validation").permutation(candidates)[
        : settings.validation_size
    ]


def _split(labels: np.ndarray, held_out: np.ndarray, settings: Settings) -> list[np.ndarray]:
    if settings.partition == "validation":
        return [held_out] * settings.n
    pool, rng = np.delete(np.arange(len(labels)), held_out), generator(settings.seed, "partition")
    if len(pool) < settings.n:
        raise UsageError(f"n={settings.n} clients cannot share {len(pool)} training examples")
    if settings.partition == "iid":
        return list(pool[partition.iid(len(pool), settings.n, rng)])
    return list(pool[partition.dirichlet(labels[pool], settings.n, settings.alpha, rng)])
