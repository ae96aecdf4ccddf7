import numpy as np

from fedro_flwr.attacks._options import Direction
from fedro_flwr.attacks._spread import centred, heading, norms


def min_sum(honest: np.ndarray, *, direction: Direction = "std") -> np.ndarray:
    """As far from the honest mean as can be, while its sum of squared distances to the honest
    updates is no more than one of theirs (Shejwalkar and Houmansadr, 2021).

    That sum depends only on the distance from the mean, so the answer is the largest honest one.
    """
    mean, offsets = centred(honest)
    return (mean + norms(offsets).max() * heading(direction, mean, offsets)).astype(honest.dtype)
