import numpy as np

from fedro_flwr.attacks._options import Positive

FACTOR = 2.0


def ipm(honest: np.ndarray, *, factor: Positive = FACTOR) -> np.ndarray:
    """Inner product manipulation: -factor times the honest mean (Xie et al., 2019)."""
    return -float(factor) * honest.mean(axis=0)
