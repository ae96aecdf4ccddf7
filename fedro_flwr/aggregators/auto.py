"""`fhat="auto"`: let a validation loss choose whom to leave out, inside a ball that is safe anyway.

docs/auto.md has the method and the proof of its bound.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.kernels.small import lengths, matmul
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.aggregators.rules.krum import scores
from fedro_flwr.aggregators.steps.nnm import neighbourhoods

FAR = 2.5  # in σ: a row this far from Krum's pick is dropped without asking the loss
STAGES, TRIALS = 8, 16  # so a round takes at most 8 * 16 + 10 losses, whatever n is


@dataclass(frozen=True)
class Auto(Rule):
    needs_fhat = False

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        def loss(weights: np.ndarray) -> float:
            assert context.loss is not None
            value = context.loss(rows.mean(weights).model)
            return value if math.isfinite(value) else math.inf

        most = (rows.n - 1) // 2
        score = scores(rows.squared_distances, most)
        sigma = math.sqrt(score.min() / (rows.n - most))
        mixing = neighbourhoods(rows, most)
        safe = mixing[scores(rows.mixed(mixing).squared_distances, most).argmin()]
        if sigma == 0:
            return rows.mean(safe)

        kept = np.array(list(_shrinking_sets(rows, most, int(score.argmin()), sigma, loss)))
        offsets = kept / kept.sum(axis=1, keepdims=True) - safe
        pulled = safe + offsets * shrinkage(lengths(matmul(offsets, rows.points)), sigma)[:, None]
        return rows.mean(min([safe, *pulled], key=loss))  # `safe` wins if no loss is finite

    def min_clients(self, fhat: int) -> int:
        return max(3, 2 * fhat + 1)


def _shrinking_sets(
    rows: Rows, most: int, pick: int, sigma: float, loss: Callable[[np.ndarray], float]
) -> Iterator[np.ndarray]:
    """Masks of all the rows, then of fewer and fewer, until `most` are left out."""
    kept = np.ones(rows.n, bool)
    yield kept
    away = lengths(rows.points - rows.points[pick])
    for stage in np.array_split(range(most), min(most, STAGES)):
        farthest = np.where(kept, -away, 1).argsort(kind="stable")[: len(stage)]
        far = farthest[away[farthest] > FAR * sigma]
        kept = _without(kept, far)
        if size := len(stage) - len(far):
            kept = min((_without(kept, group) for group in _suspects(rows, kept, size)), key=loss)
        yield kept


def _suspects(rows: Rows, kept: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Groups of `size` neighbours to try leaving out, around rows as unlike as can be found."""
    members = np.flatnonzero(kept)
    distances = rows.squared_distances[np.ix_(members, members)]
    seed, uncovered = distances.max(axis=1).argmax(), np.full(len(members), np.inf)
    for _ in range(TRIALS):
        yield members[distances[seed].argsort(kind="stable")[:size]]
        uncovered = np.minimum(uncovered, distances[seed])
        seed = uncovered.argmax()
        if uncovered[seed] == 0:
            return


def _without(kept: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    kept = kept.copy()
    kept[dropped] = False
    return kept
