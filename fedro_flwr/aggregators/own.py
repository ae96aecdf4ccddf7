"""A user's own rule: a function from an (n, d) array of updates and f̂ to one update."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.source import Vector
from fedro_flwr.errors import UsageError

OwnState = dict[str, Tree]


@dataclass(frozen=True)
class OwnContext:
    """What a user's rule gets as its parameter `context`. These attributes are public."""

    ids: tuple[str, ...]
    """Who sent each row."""
    weights: np.ndarray
    """How much each row's sender counts."""
    t: int
    """The round, counted from 1."""
    rng: np.random.Generator
    """Keyed by the seed and the round."""
    w: Vector
    """The server's model, flat."""
    loss: Callable[[Vector], float]
    """From an update to the validation loss of w + update."""
    state: OwnState | None
    """A copy of the dict that the rule last returned. None until it has returned one."""


@dataclass(frozen=True)
class OwnRule(Rule[OwnState]):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    takes_context: bool = False

    def __call__(self, rows: Rows, context: Context[OwnState]) -> tuple[Outcome, Any]:
        def model_after(update: Any, role: str) -> Vector:
            model = rows.w * 1  # a copy, in the model's dtype
            model += _like(rows.w, update, role)
            return model

        arguments, state = dict(self.options), context.state
        if self.takes_context:
            # The rule gets copies, so that a round which is thrown away leaves no trace.
            arguments["context"] = OwnContext(
                ids=rows.ids,
                weights=rows.weights.copy(),
                t=context.t,
                rng=context.rng,
                w=rows.w * 1,
                loss=lambda update: context.loss(model_after(update, "give context.loss")),
                state=trees.copy(state),
            )
        update = self.function(rows.stacked(), context.fhat, **arguments)
        if self.takes_context and isinstance(update, tuple) and len(update) == 2:
            update, state = update[0], _storable(update[1])
        return Outcome(model_after(update, "return"), shares=None), state

    @property
    def may_use_loss(self) -> bool:
        return self.takes_context

    @property
    def sees_weights(self) -> bool:
        return self.takes_context

    def check_state(self, state: OwnState, d: int | None) -> None:
        if not self.takes_context:
            super().check_state(state, d)
        if not isinstance(state, dict):
            raise ValueError("it must be the dict that the rule returned")


def options_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """The parameters after the updates and f̂."""
    return named_parameters(function, skip=2)


def asks_for_context(function: Callable[..., Any]) -> bool:
    return "context" in options_of(function)


def _like(w: Vector, update: Any, role: str) -> Vector:
    """An update, whether array or tensor, as the kind of vector that w is."""
    shape = getattr(update, "shape", None)
    if shape is None or tuple(shape) != tuple(w.shape):
        got = f"a {type(update).__name__}" if shape is None else f"one of shape {tuple(shape)}"
        hint = (
            "; to return a state too, take a parameter named context"
            if isinstance(update, tuple)
            else ""
        )
        raise UsageError(
            f"the rule must {role} an array of shape {tuple(w.shape)}, not {got}{hint}"
        )
    if isinstance(w, np.ndarray):
        return trees.as_array(update)
    return update.detach().to(w.device) if hasattr(update, "detach") else w.new_tensor(update)


def _storable(state: Any) -> OwnState | None:
    if state is not None and not isinstance(state, Mapping):
        raise UsageError(f"a rule's state must be a dict of arrays, not {type(state).__name__}")
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the rule's state cannot be stored: {error}") from None
