"""The guarantee: a ball around a point that is near the honest mean for every f < n/2."""

import math

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths, matmul
from fedro_flwr.aggregators.rows import Rows, shrinkage
from fedro_flwr.aggregators.rules.krum import scores
from fedro_flwr.aggregators.steps.nnm import neighbourhoods

RADIUS = 3  # in σ


def pulled_in(rows: Rows, factors: np.ndarray) -> np.ndarray:
    """A sum of the updates, moved into the ball. It is given and returned as their factors.

    The centre is Krum∘NNM at the largest f̂, with every site counted once. σ is the least root mean
    square distance from a row to its nearest majority.
    """
    most = (rows.n - 1) // 2
    sigma = math.sqrt(scores(rows.squared_distances, most).min() / (rows.n - most))
    mixing = neighbourhoods(rows.unweighted(), most)
    centre = mixing[scores(rows.mixed(mixing).squared_distances, most).argmin()]
    away = lengths(matmul((factors - centre)[None], rows.updates))
    (kept,) = shrinkage(away, RADIUS * sigma)
    return kept * factors + (1 - kept) * centre
