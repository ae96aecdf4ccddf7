"""Classification or regression, with the training set split among the clients."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedro_flwr._util.draws import generator
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import NO_ATTACK, Part, Settings
from fedro_flwr.tasks import partition
from fedro_flwr.tasks.breakdown import ByClass, ByClient
from fedro_flwr.tasks.data.loading import load_data
from fedro_flwr.tasks.evaluation import predict
from fedro_flwr.tasks.examples import Examples, Shard
from fedro_flwr.tasks.federation import deal
from fedro_flwr.tasks.inputs import suited_to
from fedro_flwr.tasks.kinds import Needs
from fedro_flwr.tasks.models import MODELS
from fedro_flwr.tasks.objectives import Regression
from fedro_flwr.tasks.parameters import trainable_and_buffers
from fedro_flwr.tasks.targets import Targets
from fedro_flwr.tasks.task import Task
from fedro_flwr.tasks.training import changing, seeded_torch


class Supervised(Task):
    test: Examples

    def __init__(self, s: Settings, task: str | None, needs: Needs, device: torch.device) -> None:
        data = load_data(s.data, s.execution.data_root, device)
        targets = Targets(data, s.data.name, task)
        shape = tuple(data.train.batch(slice(1))[0].shape[1:])

        def start() -> tuple[nn.Module, Examples, Examples, Tensor]:
            with seeded_torch(generator(s.seed, "model")):
                model = _build_model(s.model, shape, targets.outputs).to(device)
                train, test = suited_to(model, s, data.train, data.test)
                return model, train, test, predict(model, train.take(slice(2)))

        self.model, train, self.test, outputs = start()
        self._objective = targets.objective(outputs, train.y[:2])
        self._travelling = changing(self.model, Shard(train, np.arange(len(train))), self.loss)
        if self._travelling != trainable_and_buffers(self.model):  # the trial has changed those
            self.model = start()[0]

        regression, y = isinstance(self._objective, Regression), train.y.cpu().numpy()
        self.classes = () if regression else targets.classes()
        clients = deal(partition.strata(y, regression), data.owners, s, needs)
        self.validation = Shard(train, clients.validation) if len(clients.validation) else None
        self.shards = [Shard(train, each) for each in clients.shards]
        self._names, self._honest = clients.names, s.n - s.f
        self._breakdown = (
            ByClient(clients)
            if regression
            else ByClass(self.classes, y, self.test.y.cpu().numpy(), clients, s.lone_class)
        )

        natural = clients.test_owners is not None
        hidden = (replace(m, headline=m.headline or natural) for m in self._breakdown.metrics)
        self.metrics, self.notes = (*self._objective.metrics, *hidden), data.notes
        if needs.held_out and s.n > 1 and 4 * len(clients.validation) > len(y):
            self.notes += (
                f"The server takes {len(clients.validation):,} of the {len(y):,} training "
                "examples from the clients; validation_size= sets how many.",
            )
        if natural and s.attack != NO_ATTACK:
            self.notes += (f"Byzantine with seed={s.seed}: {listed(clients.names[s.n - s.f :])}.",)

    @property
    def travelling(self) -> list[str]:
        return self._travelling

    def loss(self, outputs: Tensor, y: Tensor, /) -> Tensor:
        return self._objective.loss(outputs, y)

    def evaluate(self) -> dict[str, float]:
        outputs = predict(self.model, self.test)
        self._scores = self._objective.each(outputs, self.test.y).cpu().numpy()
        hidden = self._breakdown.measure(self._scores, self._honest)
        return self._objective.measure(outputs, self.test.y) | hidden

    def summary(self) -> dict[str, Any]:
        sizes = [len(shard.indices) for shard in self.shards]
        return self._breakdown.summary(self._scores) | {
            "clients": self._names,
            "client_sizes": sizes,
        }


def _build_model(part: Part, shape: tuple[int, ...], outputs: Callable[[], int]) -> nn.Module:
    """A builder is told the input's shape and the number of classes if it asks for them."""
    model = builder = part.builder("model", MODELS)
    if not isinstance(builder, nn.Module):
        wanted = named_parameters(builder)
        offered: dict[str, Any] = {"input_shape": shape} if "input_shape" in wanted else {}
        offered |= {"classes": outputs()} if "classes" in wanted else {}
        model = builder(**(offered | part.arguments()))
    elif not part.instance:
        model = deepcopy(model)  # or the next run would start from this one's weights
    if not isinstance(model, nn.Module):
        raise UsageError(f"{part.name} must return a torch module, not {type(model).__name__}")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UsageError(f"the model of {part.name} has no parameter that can be trained")
    return model
