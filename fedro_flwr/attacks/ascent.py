import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._spread import centred, norms, unit


def ascent(honest: np.ndarray, *, gradient: np.ndarray, reach: Positive = 1.0) -> np.ndarray:
    """Straight up the loss from the honest mean, `reach` times as far as honest updates lie."""
    mean, offsets = centred(honest)
    push = reach * np.median(norms(offsets)) * unit(gradient.astype(float))
    return (mean + push).astype(honest.dtype)
