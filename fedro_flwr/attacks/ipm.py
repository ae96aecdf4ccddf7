import numpy as np

from fedro_flwr._util.options import Positive


def ipm(honest: np.ndarray, *, factor: Positive = 2.0) -> np.ndarray:
    """Inner product manipulation: -factor times the honest mean (Xie et al., 2019)."""
    return -float(factor) * honest.mean(axis=0)
