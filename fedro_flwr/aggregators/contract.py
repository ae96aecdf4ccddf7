"""What a rule or a step is given, and what it gives back.

Rules and steps keep nothing themselves. One with a memory reads `context.state`, which is None at
first, and returns its next state beside its result. The state must be a `Tree`, for storing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

import numpy as np

from fedro_flwr._util.flat import Layer
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.engine.source import Vector
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.errors import UsageError

State = TypeVar("State")
Result = TypeVar("Result", Rows, Outcome)


class NoResult(UsageError):
    """A rule cannot serve this round, so a server keeps its model. The message says why."""


def no_loss(model: Vector) -> NoReturn:
    raise UsageError(
        "the rule asked for a validation loss, and this server has none: give a strategy "
        "validation_loss=, or run on data that has examples to validate on"
    )


@dataclass(frozen=True)
class Context(Generic[State]):
    fhat: int
    rng: np.random.Generator
    t: int = 1  # The round, counted from 1.
    loss: Callable[[Vector], float] = no_loss  # A model's loss on the server's validation set.
    state: State | None = None  # The state that this rule or step last returned.
    # w after training on the server's data, if the rule needs it.
    server_model: Vector | None = None
    layers: tuple[Layer, ...] = ()  # The model's layers. With none, the model is one vector.
    declared: bool = False  # Whether the rows' weights are sizes that the clients declare.
    vouched: Set[str] = frozenset()  # The ids that are to get at least FedAvg's share.
    checked: bool = False  # Whether this round will be undone if it does harm.


class Rule(ABC, Generic[State]):
    """The aggregator A of the paper."""

    needs_fhat: ClassVar[bool] = True
    # Whether the rule is meant to work without any f̂, so that it is recorded with none.
    finds_attackers: ClassVar[bool] = False
    # Whether clients must not foresee the rule's draws, so that the default seed is a secret.
    needs_secret: ClassVar[bool] = False
    needs_loss: ClassVar[bool] = False
    needs_server_update: ClassVar[bool] = False
    # Whether a simulation must fill the rule's field `attackers`.
    needs_truth: ClassVar[bool] = False
    # False for a baseline, which gets no help from the server either.
    robust: ClassVar[bool] = True
    # Whether each coordinate is treated alone, so that no array can drown out another.
    per_coordinate: ClassVar[bool] = False
    # Whether a large weight could buy control of the rule.
    needs_capped_weights: ClassVar[bool] = False
    # Whether the rule's state is the sites' history, under a secret key. Such a rule gives votes,
    # weighs the declared sizes for itself, and has its rounds checked.
    learns_trust: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, rows: Rows, context: Context[State]) -> Outcome | tuple[Outcome, State]: ...

    def min_clients(self, fhat: int) -> int:
        return 2 * fhat + 1

    def check_size(self, n: int, fhat: int) -> None:
        """Raise NoResult if so many rows are too much work."""

    @property
    def may_use_loss(self) -> bool:
        return self.needs_loss or self.learns_trust

    @property
    def sees_weights(self) -> bool:
        return True

    def check_state(self, state: State, d: int | None) -> None:
        """Raise ValueError unless this rule could have left `state` on a model of d floats."""
        raise ValueError("this rule keeps no state, so it must be None")

    def undone(self, state: State, times: int, harm: float) -> State:
        """The state after its round is undone. `times` rounds in a row have now been undone.

        The round raised the loss by the factor 1 + `harm`.
        """
        return state


class Step(ABC, Generic[State]):
    """Replaces the rows before a rule sees them."""

    needs_fhat: ClassVar[bool] = True
    per_coordinate: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, rows: Rows, context: Context[State]) -> Rows | tuple[Rows, State]: ...

    def min_clients(self, wanted: int) -> int:
        """How many rows this step needs in order to hand on `wanted`."""
        return wanted

    def handed_on(self, n: int) -> int:
        """How many rows this step makes of n rows."""
        return n


@dataclass(frozen=True)
class Chain:
    """A rule with the steps in front of it, which apply from left to right."""

    name: str
    rule: Rule[Any]
    pre: tuple[Step[Any], ...] = ()

    def __call__(
        self, rows: Rows, context: Context[Any], states: Sequence[Tree] | None = None
    ) -> tuple[Outcome, list[Tree]]:
        """The outcome and the next states: one for each step, and then the rule's."""
        states = self.first_states() if states is None else list(states)
        for i, step in enumerate(self.pre):
            rows, states[i] = _with_state(step(rows, replace(context, state=states[i])))
        outcome, states[-1] = _with_state(self.rule(rows, replace(context, state=states[-1])))
        return outcome, states

    def first_states(self) -> list[Tree]:
        return [None] * (len(self.pre) + 1)

    @property
    def needs_fhat(self) -> bool:
        return self.rule.needs_fhat or any(step.needs_fhat for step in self.pre)

    @property
    def per_coordinate(self) -> bool:
        return self.rule.per_coordinate and all(step.per_coordinate for step in self.pre)

    @property
    def needs_loss(self) -> bool:
        return self.rule.needs_loss

    @property
    def needs_server_data(self) -> bool:
        return self.rule.needs_loss or self.rule.needs_server_update

    @property
    def uses_server_data(self) -> bool:
        return self.needs_server_data or self.rule.learns_trust

    @property
    def keeps_history(self) -> bool:
        """Whether the rule's state is the history of the sites, and not of mixtures of them."""
        return self.rule.learns_trust and not self.pre

    def check_size(self, n: int, fhat: int) -> None:
        for step in self.pre:
            n = step.handed_on(n)
        self.rule.check_size(n, fhat)

    def min_clients(self, fhat: int) -> int:
        wanted = self.rule.min_clients(fhat)
        for step in reversed(self.pre):
            wanted = step.min_clients(wanted)
        return wanted


def check_vector(state: Tree, d: int | None) -> None:
    """Raise ValueError unless a rule's state is a flat model of d floats."""
    if not isinstance(state, np.ndarray) or state.ndim != 1 or state.dtype.kind != "f":
        raise ValueError("it must be a flat array of floats")
    if d is not None and len(state) != d:
        raise ValueError(f"it has {len(state):,} values, and the model has {d:,}")
    if not np.isfinite(state).all():
        raise ValueError("it holds NaN or infinity")


def _with_state(result: Result | tuple[Result, Tree]) -> tuple[Result, Tree]:
    return result if isinstance(result, tuple) else (result, None)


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
