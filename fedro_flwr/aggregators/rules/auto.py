import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Ball, Context, Rule
from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.safe_point import SafePoint

RADIUS = 1  # in σ: of the ball around the safe point
COPY = 0.1  # in σ: honest rows are hardly ever this close to each other
FAR = 2.5  # in σ: a row this far from Krum's pick is dropped without asking the loss
PRICE = 0.015  # of the loss: what each drop that the loss chose must gain, lest it fit noise
LAST_RESORT = 7  # in drops: the price of a candidate that may hold colluders
STAGES, TRIALS = 8, 16  # so a round takes at most 8 * 16 + 11 losses, whatever n is


@dataclass(frozen=True)
class Auto(Rule):
    """Let a validation loss choose whom to leave out, inside a ball that is safe anyway.

    docs/trust.md has the method and the proof of its bound.
    """

    needs_fhat = False
    needs_loss = True
    validates_by_class = False
    ball = Ball(around="krum_nnm", sigmas=RADIUS)

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        if rows.n < 3:  # all the faulty have been rejected, or there is no majority to go by
            return rows.mean_of(np.ones(rows.n))

        def loss(weights: np.ndarray) -> float:
            value = context.loss(rows.mean(weights).model)
            return value if math.isfinite(value) else math.inf

        safe = SafePoint.of(rows)
        if safe.sigma == 0:
            return rows.mean(safe.weights)

        def priced(weights: np.ndarray, choices: int) -> float:
            value = loss(weights)
            return value + PRICE * choices * abs(value) if choices else value

        sets = _shrinking_sets(rows, safe.pick, safe.sigma, lambda kept: loss(kept * rows.masses))
        pulled = ((safe.pulled(staying * rows.masses, RADIUS), k) for staying, k in sets)
        candidates = [(safe.weights, LAST_RESORT), *pulled]
        # With no finite loss, the first wins.
        return rows.mean(min(candidates, key=lambda candidate: priced(*candidate))[0])

    def min_clients(self, fhat: int) -> int:
        return max(3, 2 * fhat + 1)


def _shrinking_sets(
    rows: Rows, pick: int, sigma: float, loss: Callable[[np.ndarray], float]
) -> Iterator[tuple[np.ndarray, int]]:
    """Masks of fewer and fewer rows, until a minority is left out, and their prices in drops."""
    most = (rows.n - 1) // 2
    staying, choices = (rows.squared_distances <= (COPY * sigma) ** 2).sum(axis=1) == 1, 0
    if not staying.all():
        yield np.ones(rows.n, bool), LAST_RESORT
    if not staying.any():
        return
    yield staying, choices
    to_drop = min(max(1, most - (~staying).sum()), staying.sum() - 1)
    away = lengths(rows.points - rows.points[pick])
    for stage in filter(len, np.array_split(range(to_drop), STAGES)):
        farthest = np.where(staying, -away, 1).argsort(kind="stable")[: len(stage)]
        far = farthest[away[farthest] > FAR * sigma]
        staying = _without(staying, far)
        if size := len(stage) - len(far):
            staying = min(
                (_without(staying, group) for group in _suspects(rows, staying, size)), key=loss
            )
            choices += 1
        yield staying, choices


def _suspects(rows: Rows, staying: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Groups of `size` neighbours to try leaving out, around rows as unlike as can be found."""
    members = np.flatnonzero(staying)
    distances = rows.squared_distances[np.ix_(members, members)]
    seed, uncovered = distances.max(axis=1).argmax(), np.full(len(members), np.inf)
    for _ in range(TRIALS):
        yield members[distances[seed].argsort(kind="stable")[:size]]
        uncovered = np.minimum(uncovered, distances[seed])
        seed = uncovered.argmax()
        if uncovered[seed] == 0:
            return


def _without(staying: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    staying = staying.copy()
    staying[dropped] = False
    return staying
