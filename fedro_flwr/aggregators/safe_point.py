"""A point that is near the honest mean for every f < n/2, and the ball around it."""

import math
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths, matmul
from fedro_flwr.aggregators.rows import Rows, shrinkage
from fedro_flwr.aggregators.rules.krum import scores
from fedro_flwr.aggregators.steps.nnm import neighbourhoods


class SafePoint(NamedTuple):
    rows: Rows
    weights: np.ndarray  # on the rows: Krum∘NNM at the largest f̂, with every site counted once
    pick: int  # plain Krum's row
    sigma: float  # its root mean square distance to the nearest majority

    @staticmethod
    def of(rows: Rows) -> "SafePoint":
        most = (rows.n - 1) // 2
        score = scores(rows.squared_distances, most)
        mixing = neighbourhoods(rows.unweighted(), most)
        weights = mixing[scores(rows.mixed(mixing).squared_distances, most).argmin()]
        return SafePoint(
            rows, weights, int(score.argmin()), math.sqrt(score.min() / (rows.n - most))
        )

    def pulled(self, weights: np.ndarray, sigmas: float) -> np.ndarray:
        """A mean of the rows, moved towards this point until it is within so many σ."""
        offset = weights[None] / weights.sum() - self.weights
        away = lengths(matmul(offset, self.rows.points))
        return self.weights + offset[0] * shrinkage(away, sigmas * self.sigma)
