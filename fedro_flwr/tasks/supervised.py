"""Classification or regression, with the training set split among the clients."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedro_flwr._util.draws import generator
from fedro_flwr._util.trees import as_array
from fedro_flwr._util.words import listed
from fedro_flwr.data.given import GivenInputs
from fedro_flwr.data.label import Label
from fedro_flwr.data.preparation import Preparation
from fedro_flwr.errors import UsageError
from fedro_flwr.models.builtin import build_model
from fedro_flwr.models.parameters import trainable_and_buffers
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.settings.experiment import UNUSUAL
from fedro_flwr.settings.metrics import AUROC, BALANCED_ACCURACY, LONE_ACCURACY
from fedro_flwr.tasks import partition
from fedro_flwr.tasks.breakdown import ByClass, ByClient
from fedro_flwr.tasks.federation import Federation, deal
from fedro_flwr.tasks.loading import Data, load_data
from fedro_flwr.tasks.needs import Needs
from fedro_flwr.tasks.targets import Targets
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Examples, Shard
from fedro_flwr.training.inputs import suited_to
from fedro_flwr.training.local import changing, seeded_torch
from fedro_flwr.training.objectives import Regression
from fedro_flwr.training.prediction import predict

_BY_CLASS = AUROC, BALANCED_ACCURACY  # These are headlines for a table, whose classes are uneven.


class Supervised(Task):
    test: Examples

    def __init__(self, s: Settings, task: str | None, needs: Needs, device: torch.device) -> None:
        data = load_data(s.data, s.execution.data_root, device)
        targets = Targets(data, s.data.name, task)
        shape, natural = _input_shape(data.train), s.partition == "natural"
        if natural and (not data.owners or len(data.owners.names) != s.n - s.added_attackers):
            raise UsageError(f"the clients of {s.data.name} changed while the command ran")

        def start() -> tuple[nn.Module, Examples, Examples, Tensor]:
            with seeded_torch(generator(s.seed, "model")):
                model = build_model(s.model, shape, targets.outputs).to(device)
                train, test = suited_to(model, s.model, s.data.name, data.train, data.test)
                return model, train, test, predict(model, train.take(slice(2)))

        self.model, train, self.test, outputs = start()
        if train.transform:  # A transform that does not fit is refused before the first round.
            first = train.take(slice(2))
            first.batch(slice(None), torch.zeros(len(first), 3, dtype=torch.int64))
        self._objective = objective = targets.objective(outputs, train.y[:2])
        self.travelling = changing(self.model, Shard(train, np.arange(len(train))), self.loss)
        # The trial changed frozen weights.
        if self.travelling != trainable_and_buffers(self.model):
            self.model = start()[0]

        regression, axis = isinstance(objective, Regression), getattr(objective, "axis", 1)
        self.classes = () if regression else targets.classes()
        self.preparation = _preparation(data, self.classes, axis)
        clients = deal(partition.strata(train.y.cpu().numpy(), regression), data.owners, s, needs)
        if data.owners and not len(data.owners.test):
            clients = clients._replace(test_owners=None)
        self._transposed = None
        if s.lone_images:
            train, clients = _with_lone_images(train, clients, regression)
            self._transposed = _transposed(self.test)
        self.validation = Shard(train, clients.validation) if len(clients.validation) else None
        self.shards = [Shard(train, each) for each in clients.shards]
        self._breakdown = (
            ByClient(objective.unit, self.test.y, clients, s)
            if isinstance(objective, Regression)
            else ByClass(len(self.classes), axis, (train.y, self.test.y), clients, s)
        )
        self._names, self._jpeg = clients.names, data.jpeg

        headlines = _BY_CLASS if s.data.name == "table" else ()
        detailed = (
            replace(m, headline=m.headline or natural or m in headlines)
            for m in self._breakdown.metrics
        )
        self.metrics = (*objective.metrics, *detailed, *[LONE_ACCURACY] * s.lone_images)
        self.notes = data.notes
        if needs.held_out and s.n > 1 and 4 * len(clients.validation) > len(train):
            self.notes += (
                f"The server takes {len(clients.validation):,} of the {len(train):,} training "
                "examples from the clients; validation_size= sets how many.",
            )
        if data.owners and s.data.custom and s.partition == "dirichlet":
            self.notes += (
                f"The data name {len(data.owners.names):,} clients, but partition=dirichlet "
                "divides them anew; to keep those clients, add partition=natural.",
            )
        if natural and s.attack != NO_ATTACK:
            self.notes += (f"Byzantine with seed={s.seed}: {listed(clients.names[s.n - s.f :])}.",)

    def loss(self, outputs: Tensor, y: Tensor, /) -> Tensor:
        return self._objective.loss(outputs, y)

    def evaluate(self) -> dict[str, float]:
        outputs = predict(self.model, self.test)
        measured = self._objective.measure(outputs, self.test.y) | self._breakdown.measure(outputs)
        if self._transposed:
            lone = self._objective.measure(predict(self.model, self._transposed), self.test.y)
            measured[LONE_ACCURACY.name] = lone["accuracy"]
        return measured

    def summary(self) -> dict[str, Any]:
        return {
            **({"classes": list(self.classes)} if self.classes else {}),
            **self._breakdown.summary(),
            "clients": self._names,
            "client_sizes": [len(shard.indices) for shard in self.shards],
            **({"jpeg": True} if self._jpeg else {}),
        }


def _with_lone_images(
    train: Examples, clients: Federation, regression: bool
) -> tuple[Examples, Federation]:
    """Client 1 gets transposed copies of its examples, which others may hold too."""
    if regression or train.pixels is None or train.x.size(1) != train.x.size(2):
        raise UsageError("lone_images needs square images that are labelled with classes")
    shards = [*clients.shards]
    own = _transposed(Shard(train, shards[UNUSUAL]).examples())
    shards[UNUSUAL] = len(train) + np.arange(len(own))
    pool = replace(train, x=torch.cat([train.x, own.x]), y=torch.cat([train.y, own.y]))
    return pool, clients._replace(shards=shards)


def _transposed(images: Examples) -> Examples:
    return replace(images, x=images.x.transpose(1, 2).contiguous())


def _preparation(data: Data, classes: tuple[str, ...], axis: int) -> Preparation[Any]:
    first, p = data.train.take(slice(1)), data.train.pixels
    inputs = data.inputs or GivenInputs(tuple(first.x.shape[1:]), as_array(first.x).dtype.name)
    pixels = (p.scale.tolist(), p.shift.tolist()) if p else None
    label = data.label or Label.of_classes(classes)
    return Preparation(inputs, pixels, label, _input_shape(first), tuple(first.y.shape[1:]), axis)


def _input_shape(examples: Examples) -> tuple[int, ...]:
    """Return the shape of one input as the model gets it. Of named inputs, the first counts."""
    if examples.named:
        return next(iter(examples.named.arrays.values())).shape
    return tuple(examples.batch(slice(1))[0].shape[1:])
