"""Classification or regression, with the training set split among the clients."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedro_flwr.draws import generator
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part, Settings
from fedro_flwr.signatures import named_parameters
from fedro_flwr.tasks import partition
from fedro_flwr.tasks.data.loading import load_data
from fedro_flwr.tasks.evaluation import predict
from fedro_flwr.tasks.examples import Examples, Shard
from fedro_flwr.tasks.kinds import Needs
from fedro_flwr.tasks.models import MODELS
from fedro_flwr.tasks.objectives import Regression
from fedro_flwr.tasks.targets import Targets
from fedro_flwr.tasks.task import Task
from fedro_flwr.tasks.training import changing, seeded_torch


class Supervised(Task):
    test: Examples

    def __init__(
        self, settings: Settings, task: str | None, needs: Needs, device: torch.device
    ) -> None:
        data = load_data(settings.data, settings.execution.data_root, device)
        targets = Targets(data, settings.data.name, task)
        shape = tuple(data.train.batch(slice(1))[0].shape[1:])
        with seeded_torch(generator(settings.seed, "model")):
            self.model = _build_model(settings.model, shape, targets.outputs).to(device)
            train, self.test = _suited_to(self.model, settings.model, data.train, data.test)
            sample = Shard(train, np.arange(min(2, len(train)))).examples()
            self._objective = targets.objective(predict(self.model, sample), sample.y)
        self.metrics = self._objective.metrics
        regression = isinstance(self._objective, Regression)
        self.classes = () if regression else targets.classes()

        self._y = train.y.cpu().numpy()
        strata = partition.strata(self._y, regression)
        own = _draw_validation(strata, settings, needs)
        self.validation = Shard(train, own) if len(own) else None
        held_out = own if needs.held_out else own[:0]
        self.shards = [Shard(train, each) for each in _split(strata, held_out, settings)]
        self._travelling = changing(self.model, Shard(train, np.arange(len(train))), self.loss)

    @property
    def travelling(self) -> list[str]:
        return self._travelling

    def loss(self, outputs: Tensor, y: Tensor, /) -> Tensor:
        return self._objective.loss(outputs, y)

    def evaluate(self) -> dict[str, float]:
        return self._objective.measure(predict(self.model, self.test), self.test.y)

    def summary(self) -> dict[str, Any]:
        if not self.classes:
            return {}
        labels = (self._y[shard.indices] for shard in self.shards)
        counts = [np.bincount(y[y >= 0], minlength=len(self.classes)).tolist() for y in labels]
        return {"classes": list(self.classes), "class_counts": counts}


def _build_model(part: Part, shape: tuple[int, ...], outputs: Callable[[], int]) -> nn.Module:
    """A builder is told the input's shape and the number of classes if it asks for them."""
    builder = part.builder("model", MODELS)
    wanted = named_parameters(builder)
    offered: dict[str, Any] = {"input_shape": shape} if "input_shape" in wanted else {}
    offered |= {"classes": outputs()} if "classes" in wanted else {}
    model = builder(**(offered | part.arguments()))
    if not isinstance(model, nn.Module):
        raise UsageError(f"{part.name} must return a torch module, not {type(model).__name__}")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UsageError(f"the model of {part.name} has no parameter that can be trained")
    return model


def _suited_to(model: nn.Module, part: Part, *sets: Examples) -> list[Examples]:
    """The examples in the model's dtype. Our convolutional models also get their faster layout."""
    dtypes = [p.dtype for p in model.parameters() if p.is_floating_point()]
    suited = [examples.as_dtype(dtypes[0]) for examples in sets]
    if part.custom or all(p.ndim < 4 for p in model.parameters()):
        return suited
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return [replace(e, pixels=e.pixels and replace(e.pixels, channels_last=True)) for e in suited]


def _draw_validation(strata: np.ndarray, settings: Settings, needs: Needs) -> np.ndarray:
    """The server's examples: a draw from the training pool."""
    if needs.validation == "none":
        return np.array([], int)
    candidates = np.flatnonzero(strata < (settings.validation_classes or np.inf))
    if needs.held_out and settings.validation_size > len(candidates):
        raise UsageError(f"validation_size can be at most {len(candidates)} with this data")
    shuffled = generator(settings.seed, "validation").permutation(candidates)
    if needs.validation == "by_class":  # the classes take turns
        shuffled = shuffled[partition.occurrence(strata[shuffled]).argsort(kind="stable")]
    return shuffled[: settings.validation_size]


def _split(strata: np.ndarray, held_out: np.ndarray, settings: Settings) -> list[np.ndarray]:
    if settings.partition == "validation":
        return [held_out] * settings.n
    pool, rng = np.delete(np.arange(len(strata)), held_out), generator(settings.seed, "partition")
    if len(pool) < settings.n:
        raise UsageError(f"n={settings.n} clients cannot share {len(pool)} training examples")
    if settings.partition == "iid":
        return list(pool[partition.iid(len(pool), settings.n, rng)])
    return list(pool[partition.dirichlet(strata[pool], settings.n, settings.alpha, rng)])
