"""Weights that a few clients cannot use to take control."""

import numpy as np


def capped(weights: np.ndarray, fhat: int) -> np.ndarray:
    """Lower the largest weights to the highest ceiling at which the f̂ heaviest hold at most
    (f̂/n + ½)/2 of the total. That is halfway from their share at equal weights to a majority.

    >>> capped(np.array([1.0, 2.0, 4.0, 1e12]), fhat=1)
    array([1. , 2. , 4. , 4.2])
    """
    n, share = len(weights), (fhat / len(weights) + 0.5) / 2
    heavy = np.sort(weights)[::-1]
    below = np.append(heavy[::-1].cumsum()[::-1], 0)  # below[k] is the sum of heavy[k:].

    def excess(k: int, ceiling: float) -> float:
        """How far the f̂ heaviest exceed their share, if the first k are lowered to `ceiling`."""
        top = min(k, fhat) * ceiling + heavy[k:fhat].sum()
        return top - share * (k * ceiling + below[k])

    for k, ceiling in enumerate(heavy):
        if (room := -excess(k, ceiling)) >= 0:
            # The excess is linear in the ceiling, and passes 0 between this weight and the last.
            return (
                np.minimum(weights, ceiling + room / (min(k, fhat) - share * k)) if k else weights
            )
    return np.full(n, heavy[-1])  # Here f̂ is half of n or more.
