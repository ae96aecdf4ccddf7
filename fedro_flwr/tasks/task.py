"""What the clients of a simulation learn, and from what."""

from functools import cached_property
from typing import Any, Protocol

from torch import Tensor, nn

from fedro_flwr.data.preparation import Preparation
from fedro_flwr.models.parameters import trainable_and_buffers
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.training.examples import Examples, Shard


class Task(Protocol):
    """Inherit from this for the defaults. `kinds` says how a task gets its name."""

    model: nn.Module  # at its starting weights when the task is new
    shards: list[Shard]  # one per client, the Byzantine last. They share a pool
    metrics: tuple[Metric, ...]  # what `evaluate` measures, the most telling first
    validation: Shard | None = None  # the server's
    test: Examples | None = None  # which an attack may measure its success on
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what the user should know of the data, as the run begins
    preparation: Preparation[Any] | None = None  # with which the model can predict for new rows

    def loss(self, outputs: Tensor, y: Tensor, /) -> Tensor:
        """The mean over a batch."""

    def evaluate(self) -> dict[str, float]:
        """Measure `model`. The keys become columns of rounds.csv."""

    @cached_property
    def travelling(self) -> list[str]:
        """The arrays of the model that clients and server exchange. Nobody can touch the rest."""
        return trainable_and_buffers(self.model)

    def summary(self) -> dict[str, Any]:
        """What result.json should say about the data, and about the latest evaluation."""
        return {}
