import numpy as np


def sign_flip(honest: np.ndarray) -> np.ndarray:
    """The opposite of the honest mean."""
    return -honest.mean(axis=0)
