from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise


@dataclass(frozen=True)
class Krum(Rule):
    """The row with the least sum of squared distances to its n - f̂ nearest (equation 7)."""

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        winner = scores(rows.squared_distances, context.fhat).argmin()
        return rows.mean(np.arange(rows.n) == winner)


def scores(squared_distances: np.ndarray, fhat: int) -> np.ndarray:
    """Each row's sum of squared distances to its n - f̂ nearest, itself included."""
    nearest = np.sort(squared_distances)[:, : len(squared_distances) - fhat]
    with np.errstate(over="ignore"):
        return denoise(nearest.sum(axis=1))
