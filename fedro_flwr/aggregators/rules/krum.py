from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise


@dataclass(frozen=True)
class Krum(Rule):
    """The row with the least sum of squared distances to its n - f̂ nearest (equation 7)."""

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        return rows.mean(np.arange(rows.n) == _winner(rows, context.fhat))


def _winner(rows: Rows, fhat: int) -> int:
    """The row with the least score. Exact distances are computed only for a close call."""
    if bounds := rows.distance_bounds():
        low, high = (scores(bound, fhat) for bound in bounds)
        if np.count_nonzero(low <= high.min()) == 1:
            return int(high.argmin())
    return int(scores(rows.squared_distances, fhat).argmin())


def scores(squared_distances: np.ndarray, fhat: int) -> np.ndarray:
    """Each row's sum of squared distances to its n - f̂ nearest, itself included."""
    nearest = np.sort(squared_distances)[:, : len(squared_distances) - fhat]
    with np.errstate(over="ignore"):
        return denoise(nearest.sum(axis=1))
