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

    model: nn.Module  # A new task's model has its starting weights.
    shards: list[Shard]  # Each client's part of one shared pool. The Byzantine clients come last.
    metrics: tuple[Metric, ...]  # What `evaluate` measures, with the most telling metric first.
    validation: Shard | None = None  # The server's examples.
    test: Examples | None = None  # The examples on which an attack may measure its success.
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # Sentences about the data, which the run prints as it begins.
    preparation: Preparation[Any] | None = None  # What the model needs to predict for new rows.

    def loss(self, outputs: Tensor, y: Tensor, /) -> Tensor:
        """Return the mean loss of a batch."""

    def evaluate(self) -> dict[str, float]:
        """Measure `model`. The keys become columns of rounds.csv."""

    @cached_property
    def travelling(self) -> list[str]:
        """The names of the arrays that clients and server exchange. Nobody can change others."""
        return trainable_and_buffers(self.model)

    def summary(self) -> dict[str, Any]:
        """Return what result.json should say about the data and the latest evaluation."""
        return {}
