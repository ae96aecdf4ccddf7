from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Step
from fedro_flwr.aggregators.engine.kernels.small import squared_distances
from fedro_flwr.aggregators.rows import Rows, denoise


@dataclass(frozen=True)
class NearestNeighbourMixing(Step):
    """Each row becomes the mean of its n - f̂ nearest, itself included (equation 6)."""

    def __call__(self, rows: Rows, context: Context) -> Rows:
        return rows.mixed(neighbourhoods(rows, context.fhat))


def neighbourhoods(rows: Rows, fhat: int) -> np.ndarray:
    """Row k holds the weights of k's n - f̂ nearest, scaled to sum to 1."""
    keys = [rows.squared_distances]
    if np.isinf(keys[0].max()):  # Squares that overflowed are ranked in a larger unit.
        keys.insert(0, denoise(squared_distances(rows.points * 2.0**-500)))
    nearest = np.lexsort(keys)[:, : rows.n - fhat]
    matrix = np.zeros((rows.n, rows.n))
    matrix[np.arange(rows.n)[:, None], nearest] = rows.masses[nearest]
    # Every row is summed in the same order, so that equal rows stay equal.
    matrix /= matrix.sum(axis=1, keepdims=True)
    return matrix
