import math

import numpy as np

from fedro_flwr.attacks._options import Positive


def gaussian(
    honest: np.ndarray, *, f: int, w: np.ndarray, rng: np.random.Generator, variance: Positive = 5.0
) -> np.ndarray:
    """The paper's attack: each uploaded model is its own draw from N(0, variance)."""
    models = math.sqrt(variance) * rng.standard_normal((f, len(w)), dtype=np.float32)
    return (models - w).astype(honest.dtype, copy=False)
