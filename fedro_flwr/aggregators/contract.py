"""What a rule is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.source import Vector


@dataclass(frozen=True)
class Context:
    fhat: int
    rng: np.random.Generator
    state: Vector | None = None  # from the rule's last outcome
    loss: Callable[[Vector], float] | None = None  # of a model, on the server's validation set


class Rule(ABC):
    """The aggregator A of the paper."""

    needs_fhat: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, rows: Rows, context: Context) -> Outcome: ...

    def min_clients(self, fhat: int) -> int:
        return 2 * fhat + 1


class Step(ABC):
    """Replaces the rows before a rule sees them."""

    needs_fhat: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, rows: Rows, context: Context) -> Rows: ...

    def min_clients(self, wanted: int) -> int:
        """How many rows this step needs in order to hand on `wanted`."""
        return wanted


@dataclass(frozen=True)
class Chain:
    """A rule with the steps in front of it, which apply from left to right."""

    name: str
    rule: Rule
    pre: tuple[Step, ...] = ()

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        for step in self.pre:
            rows = step(rows, context)
        return self.rule(rows, context)

    @property
    def needs_fhat(self) -> bool:
        return self.rule.needs_fhat or any(step.needs_fhat for step in self.pre)

    def min_clients(self, fhat: int) -> int:
        wanted = self.rule.min_clients(fhat)
        for step in reversed(self.pre):
            wanted = step.min_clients(wanted)
        return wanted


def applicable_fhat(
    min_clients: Callable[[int], int], fhat: int, usable: int, lost: int
) -> int | None:
    """The f̂ to aggregate `usable` rows with, after `lost` proved faulty. None if none is safe.

    The faulty rows have used up part of the budget, but f̂ is lowered only when it has to be.
    """
    if usable >= min_clients(fhat):
        return fhat
    if lost <= fhat and usable >= min_clients(fhat - lost):
        return fhat - lost
    return None
