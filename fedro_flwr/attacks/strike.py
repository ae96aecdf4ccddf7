from collections.abc import Callable

import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._spread import norms, unit

_STEPS = 6


def strike(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    gradient_at: Callable[[np.ndarray], np.ndarray],
    reach: Positive = 1.3,
) -> np.ndarray:
    """The update of `reach` median lengths that a short search finds to harm a mean the most."""
    length, share = reach * float(np.median(norms(honest))), f / (f + len(honest))
    way = unit(gradient_at(w).astype(float))
    for _ in range(_STEPS):
        way = unit(way + 2 * unit(gradient_at(w + share * length * way).astype(float)))
    return (length * way).astype(honest.dtype)
