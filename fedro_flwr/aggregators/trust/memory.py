"""What the rule remembers: eight kilobytes for each client, whatever the model's size."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.trees import Tree

WIDTH = 1024  # of a projection. With 256, its noise hides clients who climb the loss
HORIZON = 30  # rounds, over which the models and each client's updates are averaged
LEAST_PENALTY, MOST_PENALTY = -2.0, 4.0  # so that neither credit nor blame lasts for ever
NEWCOMER = 1.5  # the penalty of a new id, which must earn its vote or changing ids would pay


class Clients(NamedTuple):
    """A row for each client, the most recently seen first."""

    ids: list[str]
    penalties: np.ndarray  # for harm, and for conduct
    rounds: np.ndarray  # in which it was judged
    standings: np.ndarray  # for each of the three angles, how far it usually is from the median
    updates: np.ndarray  # a running average of its own, projected. NaN until it has sent one
    models: np.ndarray  # the same for the models that those answered

    @staticmethod
    def new(ids: Sequence[str]) -> "Clients":
        n = len(ids)
        penalties = np.tile([LEAST_PENALTY, NEWCOMER], (n, 1))
        unknown = (np.full((n, WIDTH), np.nan, np.float32) for _ in range(2))
        return Clients([*ids], penalties, np.zeros(n), np.zeros((n, 3)), *unknown)

    def having_sent(self, updates: np.ndarray, model: np.ndarray) -> "Clients":
        return self._replace(
            updates=averaged(self.updates, updates, 1 / HORIZON),
            models=averaged(self.models, model, 1 / HORIZON),
        )

    def forgetting(self, mask: np.ndarray) -> "Clients":
        """Without the past updates of these clients. Their penalties stay."""
        return self._replace(
            updates=np.where(mask[:, None], np.nan, self.updates),
            models=np.where(mask[:, None], np.nan, self.models),
        )


class Memory(NamedTuple):
    clients: Clients
    key: int  # of the projection
    size: int  # how many of the model's values were projected
    anchor: np.ndarray  # a running average of the models, projected. NaN at first
    typical: np.ndarray  # a running average of `conduct.Typical`. NaN at first
    recent: np.ndarray  # for each of the last rounds: its typical update's length, and its step's
    longest: float  # the most that the first of those has usually been

    @staticmethod
    def new(key: int, clients: Clients | None = None) -> "Memory":
        anchor, typical = np.full(WIDTH, np.nan), np.full(4, np.nan)
        return Memory(clients or Clients.new([]), key, 0, anchor, typical, np.zeros((0, 2)), 0.0)

    def of_size(self, size: int) -> "Memory":
        """Projections of other arrays, as before one was taken apart, are of no use."""
        if size == self.size:
            return self
        clients = self.clients.forgetting(np.ones(len(self.clients.ids), bool))
        return self._replace(clients=clients, size=size, anchor=np.full(WIDTH, np.nan))

    def to_tree(self) -> dict[str, Tree]:
        return self._asdict() | {"clients": self.clients._asdict()}

    @staticmethod
    def from_tree(tree: Mapping[str, Any] | None, key: int) -> "Memory":
        """`key` is for a memory that has none yet."""
        if tree is None:
            return Memory.new(key)
        if "debts" in tree:  # format 2, of which only the penalties mean the same today
            return Memory.new(key, Clients.new(tree["ids"])._replace(penalties=tree["debts"]))
        return Memory(**{**tree, "clients": Clients(**tree["clients"])})


def votes(penalties: np.ndarray) -> np.ndarray:
    """From 0.98 down to 0.0003. Doing well on one count makes up for nothing on the other."""
    return 1 / (1 + np.exp(2 * penalties.clip(LEAST_PENALTY, MOST_PENALTY).max(axis=-1)))


def averaged(old: np.ndarray, new: np.ndarray, rate: float) -> np.ndarray:
    """A running average, which begins with its first value."""
    return np.where(np.isfinite(old), old + rate * (new - old), new)


def check(tree: Any) -> None:
    """Raise ValueError unless the rule could have left this."""
    try:
        found = Memory.from_tree(tree, 0)
        model = Memory.new(0, Clients.new(ids := found.clients.ids))
        model = model._replace(recent=np.zeros((len(found.recent), 2)))
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"it must be a dict of {', '.join(Memory._fields)}") from None
    if not isinstance(ids, list) or not all(isinstance(k, str) for k in ids):
        raise ValueError("its ids must be a list of texts")
    given = found._asdict() | found.clients._asdict()
    for name, like in (model._asdict() | model.clients._asdict()).items():
        if not isinstance(x := given[name], type(like)):
            raise ValueError(f"its {name} must be of type {type(like).__name__}")
        if isinstance(like, np.ndarray) and (x.dtype.kind != "f" or x.shape != like.shape):
            raise ValueError(f"its {name} must be floats of shape {like.shape}")
    if not all(np.isfinite(given[name]).all() for name in ("penalties", "rounds", "standings")):
        raise ValueError("its penalties, rounds and standings must be finite")
