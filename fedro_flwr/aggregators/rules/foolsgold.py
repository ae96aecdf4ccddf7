from dataclasses import dataclass

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.contract import Context, Rule, check_vector
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.geometry import cosines
from fedro_flwr.aggregators.engine.kernels.jit import kernel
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
        state, zero = context.state or {"ids": [], "sums": []}, np.zeros(rows.d, rows.dtype)
        known = dict(zip(state["ids"], state["sums"], strict=True))
        earlier = [known.pop(sender, zero) for sender in rows.ids]
        sums = [np.empty_like(zero) for _ in rows.ids]

        def add(span: slice, tile: np.ndarray) -> None:
            for old, update, new in zip(earlier, tile, sums, strict=True):
                _add(old[span], update, new[span])

        rows.scan(add)
        alike = denoise(cosines(ArraySource([[each] for each in sums], None, rows.dtype)))
        outcome = rows.sum(_weights(alike) * rows.masses / rows.masses.sum())
        room = int(min(MOST_ABSENT, float(self.absent_gb) * 1e9 / max(1, zero.nbytes)))
        kept = dict([*sorted(dict(zip(rows.ids, sums, strict=True)).items()), *known.items()])
        return outcome, {"ids": [*kept][: rows.n + room], "sums": [*kept.values()][: rows.n + room]}

    def check_state(self, state: Tree, d: int | None) -> None:
        match state:
            case {"ids": [*ids], "sums": [*sums]} if [*map(type, ids)] == [str] * len(sums):
                for each in sums:
                    check_vector(each, d)
            case _:
                raise ValueError("it must be a dict of the sites' ids, and a sum for each")


def _weights(alike: np.ndarray) -> np.ndarray:
    np.fill_diagonal(alike, 0)
    most = alike.max(axis=1)
    # A client is pardoned for resembling one that resembles a third client more.
    pardoned = alike * np.array([shrinkage(most, own) for own in most])
    unlike = (1 - pardoned.max(axis=1)).clip(0, 1)
    # The weight is 0 below 0.38 and 1 above 0.63, so this cut only keeps the logit finite.
    unlike = (unlike / (unlike.max() or 1)).clip(0.01, 0.99)
    return (np.log(unlike / (1 - unlike)) + 0.5).clip(0, 1)


@kernel
def _add(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a + b, cut to the range of floats."""
    largest = np.finfo(out.dtype).max
    for j in range(len(out)):
        out[j] = min(max(a[j] + b[j], -largest), largest)
