import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._faults import Fault


def negated(honest: np.ndarray, *, own: np.ndarray, factor: Positive = 1.0) -> np.ndarray:
    """A site's own update, times -factor."""
    return -float(factor) * own


class Negated(Fault):
    pass
