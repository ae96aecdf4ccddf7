"""A user's own rule: a function from an (n, d) array of updates and f̂ to one update."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.flat import Layer
from fedro_flwr._util.signatures import named_parameters
from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.source import Vector
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.errors import UsageError

OwnState = dict[str, Tree]

MOST_NUMBERS = 16


@dataclass(frozen=True)
class RuleResult:
    """What your rule can return in place of its bare update, so that reports can show its work.

    Attributes:
        update: The (d,) update.
        shares: For each row, its weight in the update, in any unit. Its sign is ignored.
        votes: For each row, how far the rule trusts its sender. It is cut to between 0 and 1.
        numbers: Up to 16 numbers by name. In a run, each becomes the column `rule_NAME`.
        state: The rule's next state, if it takes a `context`. None leaves it as it was.

    Examples:
        >>> from fedro_flwr import aggregate
        >>> def shortest(updates, fhat):
        ...     lengths = np.linalg.norm(updates, axis=1)
        ...     limit = np.sort(lengths)[-fhat - 1]
        ...     kept = lengths <= limit
        ...     return RuleResult(updates[kept].mean(axis=0), shares=kept, numbers={"limit": limit})
        >>> aggregate(np.array([[1.0], [3.0], [50.0]]), shortest, fhat=1)
        array([2.])
    """

    update: Any
    shares: Any = None
    votes: Any = None
    numbers: Mapping[str, float] = field(default_factory=dict)
    state: OwnState | None = None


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
    """A generator that is keyed by the seed and the round."""
    w: np.ndarray
    """The server's model, flat."""
    layers: tuple[Layer, ...]
    """For each of the model's arrays, its `span` in w and its `shape`."""
    loss: Callable[[Vector], float]
    """A function from an update to the validation loss of w + update."""
    state: OwnState | None
    """A copy of the dict that the rule last returned. None until it has returned one."""


@dataclass(frozen=True)
class OwnRule(Rule[OwnState]):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    takes_context: bool = False

    def __call__(self, rows: Rows, context: Context[OwnState]) -> tuple[Outcome, Any]:
        def model_after(update: Any, role: str) -> Vector:
            model = rows.w * 1  # This is a copy, in the model's dtype.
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
                w=trees.as_array(rows.w * 1),
                layers=context.layers or (Layer(slice(0, len(rows.w)), (len(rows.w),)),),
                loss=lambda update: context.loss(model_after(update, "give context.loss")),
                state=trees.copy(state),
            )
        result = self.function(trees.as_array(rows.stacked()), context.fhat, **arguments)
        if self.takes_context and isinstance(result, tuple) and len(result) == 2:
            result, state = result[0], _storable(result[1])
        if not isinstance(result, RuleResult):
            return Outcome(model_after(result, "return"), shares=None), state
        if result.state is not None:
            if not self.takes_context:
                raise UsageError("a rule that returns a state must take a parameter named context")
            state = _storable(result.state)
        shares, votes = _by_row("shares", result.shares, rows), _by_row("votes", result.votes, rows)
        return Outcome(
            model_after(result.update, "return"),
            None if shares is None else rows.shares(abs(shares)),
            {} if votes is None else dict(zip(rows.ids, votes.clip(0, 1).tolist(), strict=True)),
            _numbers(result.numbers),
        ), state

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


def _by_row(name: str, given: Any, rows: Rows) -> np.ndarray | None:
    """A number for each row, or None if any is not finite, which a client may have caused."""
    if given is None:
        return None
    values = trees.as_array(given)
    if values.shape != (rows.n,) or values.dtype.kind not in "biuf":
        raise UsageError(
            f"the rule's {name} must be a number for each of its {rows.n} rows, not "
            f"{values.dtype} of shape {values.shape}"
        )
    return values.astype(float) if np.isfinite(values).all() else None


def _numbers(given: Mapping[str, Any]) -> dict[str, float]:
    if not isinstance(given, Mapping) or len(given) > MOST_NUMBERS:
        raise UsageError(f"the rule's numbers must be a dict of at most {MOST_NUMBERS}")
    for name, value in given.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"the rule's number {name!r} needs a name of letters, digits and _")
        if (array := trees.as_array(value)).shape or array.dtype.kind not in "biuf":
            raise UsageError(f"the rule's number {name} must be one number, not {value!r:.100}")
    return {name: float(trees.as_array(value)) for name, value in given.items()}


def _storable(state: Any) -> OwnState | None:
    if state is not None and not isinstance(state, Mapping):
        raise UsageError(f"a rule's state must be a dict of arrays, not {type(state).__name__}")
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the rule's state cannot be stored: {error}") from None
