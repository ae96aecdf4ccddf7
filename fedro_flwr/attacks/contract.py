"""What an attack is shown, and what it may do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.settings.metrics import Metric

Model: TypeAlias = Sequence[np.ndarray]
Batch: TypeAlias = (
    Literal["training", "validation"] | int
)  # a number is a class's training examples


@dataclass(frozen=True)
class View:
    """What the attackers know once the honest clients have replied."""

    t: int  # the round, counted from 1
    w: Model
    honest: Sequence[Model]
    members: Sequence[int]  # the attackers who take part
    rng: np.random.Generator  # which they share
    seed: int | None = None  # with it, each may draw on its own, as a separate client would
    own: Sequence[Model] | None = None  # what they trained on their poisoned data
    rule: Callable[[np.ndarray], np.ndarray] | None = None  # what the server would make of updates
    gradient: Callable[[Batch], np.ndarray] | None = None  # of the loss at w
    fhat: int | None = None  # None if the server goes by no number
    senders: Sequence[int] = ()  # The honest models' clients, where those are known.
    gradient_at: Callable[[np.ndarray], np.ndarray] | None = None  # Of the loss at any flat model.


class Holdings(NamedTuple):
    """The attackers' training data, as rows of one pool. The arrays must not be modified."""

    x: np.ndarray
    y: np.ndarray
    shards: list[np.ndarray]  # each attacker's rows
    classes: int
    rescaling: tuple[float, float] | None = None  # a factor and a shift, for the model's inputs


class Trial(NamedTuple):
    """The test set, and the present model's outputs for any inputs like those."""

    x: np.ndarray
    y: np.ndarray
    outputs: Callable[[np.ndarray], np.ndarray]


class Attack(Protocol):
    """Inherit from this, and override what the attack does beyond `craft`."""

    @property
    def trains(self) -> bool:
        """Whether the attackers train on `poison`'s data, so that `View.own` is there."""
        return False

    @property
    def needs_validation(self) -> bool:
        """Whether the server must have a validation set for the attack to misuse."""
        return False

    @property
    def needs_classes(self) -> bool:
        """Whether the task's examples must have labels."""
        return False

    @property
    def may_stay_silent(self) -> bool:
        """If not, the key `missing` has no effect."""
        return True

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """How to show what `measure` returns."""
        return ()

    @property
    def step_factor(self) -> float:
        """The attackers train with so many times the honest step size."""
        return 1.0

    def starting_point(self, w: Model, state: Tree) -> Model:
        """The model that the attackers train from."""
        return w

    def poison(self, data: Holdings) -> Holdings:
        """The data to train on. It is asked for once, before the first round."""
        return data

    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        """Each member's model, or None for no reply, and the next state. The first is None."""

    def measure(self, trial: Trial) -> dict[str, float]:
        """Metrics to record beside the task's, whenever the model is tested."""
        return {}
