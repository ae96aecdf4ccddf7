"""What the clients of a simulation learn, and from what."""

from abc import ABC, abstractmethod
from typing import Any

from torch import nn

from fedro_flwr.tasks.examples import Shard
from fedro_flwr.tasks.training import Loss


class Task(ABC):
    model: nn.Module  # at its starting weights when the task is new
    loss: Loss
    shards: list[Shard]  # one per client, the Byzantine last
    validation: Shard | None = None  # the server's
    classes: tuple[str, ...] = ()

    @abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Measure `model`. The keys become columns of rounds.csv."""

    def summary(self) -> dict[str, Any]:
        """What result.json should say about the data."""
        return {}
