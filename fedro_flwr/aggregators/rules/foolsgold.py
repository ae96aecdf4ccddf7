from dataclasses import dataclass

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.contract import Context, Rule, check_vector
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.engine.geometry import cosines
from fedro_flwr.aggregators.engine.kernels.updates import saturating_add
from fedro_flwr.aggregators.history.absent import MOST_ABSENT
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise, shrinkage
from fedro_flwr.errors import positive


@dataclass(frozen=True)
class FoolsGold(Rule[Tree]):
    """Weigh down clients whose updates, summed over all rounds, point alike (Fung et al., 2020).

    The state holds each client's sum, the most recently seen first. Those of absent clients may
    take `absent_gb` gigabytes, since new ids must not be able to fill the memory.
    """

    needs_fhat = False
    finds_attackers = True

    absent_gb: float = 4.0

    def __post_init__(self) -> None:
        positive("absent_gb", self.absent_gb)

    def __call__(self, rows: Rows, context: Context[Tree]) -> tuple[Outcome, Tree]:
        state = context.state or {"ids": [], "sums": []}
        known = dict(zip(state["ids"], state["sums"], strict=True))
        sums = _summed(rows, known)
        weights = _weights(denoise(cosines(array_source(sums)))) * rows.masses
        outcome = rows.sum(weights / (weights.sum() or 1))

        present = dict(sorted(dict(zip(rows.ids, sums, strict=True)).items()))
        room = int(min(MOST_ABSENT, float(self.absent_gb) * 1e9 / max(1, sums[0].nbytes)))
        away = [sender for sender in known if sender not in present][:room]
        # An absent client's sum must own its memory, or it would keep its whole round's alive.
        kept = present | {sender: np.require(known[sender], requirements="O") for sender in away}
        return outcome, {"ids": [*kept], "sums": [*kept.values()]}

    def check_state(self, state: Tree, d: int | None) -> None:
        match state:
            case {"ids": [*ids], "sums": [*sums]} if [*map(type, ids)] == [str] * len(sums):
                for each in sums:
                    check_vector(each, d)
            case _:
                raise ValueError("it must be a dict of the sites' ids, and a sum for each")


def _summed(rows: Rows, known: dict[str, np.ndarray]) -> np.ndarray:
    """Each update plus its sender's earlier sum. One large array is much quicker to get than n."""
    sums, zero = np.empty((rows.n, rows.d), rows.dtype), np.zeros(rows.d, rows.dtype)
    # The kernel checks no bounds, so a stored sum of another size has to fail here.
    earlier = [np.require(known.get(k, zero), rows.dtype, "C").reshape(rows.d) for k in rows.ids]

    def add(span: slice, tile: np.ndarray) -> None:
        for old, update, new in zip(earlier, tile, sums, strict=True):
            saturating_add(old[span], update, new[span])

    rows.scan(add)
    return sums


def _weights(alike: np.ndarray) -> np.ndarray:
    np.fill_diagonal(alike, 0)
    most = alike.max(axis=1)
    # A client is pardoned for resembling one that resembles a third client more.
    pardoned = alike * np.array([shrinkage(most, own) for own in most])
    unlike = (1 - pardoned.max(axis=1)).clip(0, 1)
    # The weight is 0 below 0.38 and 1 above 0.63, so this cut only keeps the logit finite.
    unlike = (unlike / (unlike.max() or 1)).clip(0.01, 0.99)
    return (np.log(unlike / (1 - unlike)) + 0.5).clip(0, 1)
