import numpy as np

from fedro_flwr._util.options import Direction
from fedro_flwr.attacks._spread import centred, heading, norms


def min_sum(honest: np.ndarray, *, direction: Direction = "std") -> np.ndarray:
    """As far from the honest mean as can be, while its sum of squared distances to the honest
    updates is no larger than that of some honest update (Shejwalkar and Houmansadr, 2021).

    The sum depends only on the distance from the mean, so the largest honest distance is the limit.
    """
    mean, offsets = centred(honest)
    return (mean + norms(offsets).max() * heading(direction, mean, offsets)).astype(honest.dtype)
