import numpy as np


def silent(honest: np.ndarray) -> None:
    """No reply."""
