import numpy as np


def label_flip(honest: np.ndarray, *, own: np.ndarray) -> np.ndarray:
    """What the attackers learn from their own data, with the classes in reverse order."""
    return own
