import numpy as np


def nan(honest: np.ndarray) -> np.ndarray:
    """NaN in every coordinate."""
    return np.full(honest.shape[1], np.nan, honest.dtype)
