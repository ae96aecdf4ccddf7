"""What an attack is shown, and what it may do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.settings.metrics import Metric

Model: TypeAlias = Sequence[np.ndarray]
# The examples on which a gradient is taken. A number stands for one class's training examples.
Batch: TypeAlias = Literal["training", "validation"] | int


@dataclass(frozen=True)
class View:
    """What the attackers know once the honest clients have replied."""

    t: int  # The round, counted from 1.
    w: Model
    honest: Sequence[Model]
    members: Sequence[int]  # The attackers who take part in the round.
    rng: np.random.Generator  # The generator that all attackers share.
    seed: int | None = None  # The run's seed, for attackers that draw as separate clients would.
    own: Sequence[Model] | None = None  # The models that the attackers trained on poisoned data.
    rule: Callable[[np.ndarray], np.ndarray] | None = None  # The server's rule, on (n, d) updates.
    gradient: Callable[[Batch], np.ndarray] | None = None  # The gradient of the loss at w.
    fhat: int | None = None  # The server's f̂, or None if its rule uses none.
    senders: Sequence[int] = ()  # The clients that sent the honest models, if they are known.
    gradient_at: Callable[[np.ndarray], np.ndarray] | None = None  # The gradient at any flat model.


class Holdings(NamedTuple):
    """The attackers' training data, as rows of one pool. The arrays must not be modified."""

    x: np.ndarray
    y: np.ndarray
    shards: list[np.ndarray]  # Each attacker's rows.
    classes: int
    rescaling: tuple[float, float] | None = None  # A factor and a shift for the model's inputs.


class Trial(NamedTuple):
    """The test set, and a function from inputs of the same kind to the current model's outputs."""

    x: np.ndarray
    y: np.ndarray
    outputs: Callable[[np.ndarray], np.ndarray]


class Attack(ABC):
    """The base of every attack. A subclass defines `craft`, and may override the rest."""

    trains: bool = False  # Whether the attackers train on the data from `poison`, for `View.own`.
    needs_validation: bool = False  # Whether the server must have a validation set.
    needs_classes: bool = False  # Whether the task's examples must have classes.
    may_stay_silent: bool = True  # Whether `craft` can return None, so that `missing` matters.
    metrics: tuple[Metric, ...] = ()  # The metrics that `measure` returns.
    step_factor: float = 1.0  # The attackers' step size, as a multiple of the honest one.
    training: Mapping[str, Any] = {}  # Where the attackers' training differs, as in `lr`.

    def starting_point(self, w: Model, state: Tree) -> Model:
        """The model that the attackers train from."""
        return w

    def poison(self, data: Holdings) -> Holdings:
        """The data to train on. It is asked for once, before the first round."""
        return data

    @abstractmethod
    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        """The members' models (None for no reply) and the next state. The first state is None."""

    def measure(self, trial: Trial) -> dict[str, float]:
        """Metrics to record beside the task's, whenever the model is tested."""
        return {}
