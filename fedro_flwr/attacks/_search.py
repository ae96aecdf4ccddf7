"""The search for the scale of an attack that hurts a given rule most."""

import math
from collections.abc import Callable

import numpy as np

_RATIO, _POWERS, _BISECTIONS = 3.0, range(-2, 5), 5
# One round only hints at the harm, so a scale must beat the default by this share to be chosen.
_MARGIN = 0.2


def most_harmful(
    honest: np.ndarray, f: int, rule: Callable[[np.ndarray], np.ndarray], fixed: np.ndarray
) -> np.ndarray:
    """`fixed`, with its offset from the honest mean scaled to drag the result farthest that way.

    Distance from the mean would be a poorer aim: it also rewards making Krum pick an honest
    outlier, which is noise that later rounds undo. Harm grows with the scale until the rule
    notices, so a coarse grid is followed by bisection towards that cliff.
    """
    mean = honest.mean(axis=0, dtype=np.float64)
    push, rows = fixed - mean, np.concatenate([honest, np.tile(fixed, (f, 1))])

    def update(power: float) -> np.ndarray:
        return (mean + _RATIO**power * push).astype(honest.dtype)

    def harm(power: float) -> float:
        rows[len(honest) :] = candidate = update(power)
        if not np.isfinite(candidate).all():
            return -math.inf
        along = float(np.einsum("i,i", rule(rows) - mean, push))
        return -math.inf if math.isnan(along) else along

    harms: dict[float, float] = {power: harm(power) for power in _POWERS}
    best = max(harms, key=harms.__getitem__)
    for step in 0.5 ** np.arange(1, _BISECTIONS + 1):
        harms[best + step] = harm(best + step)
        best = max(harms, key=harms.__getitem__)
    return update(best) if harms[best] - harms[0] >= _MARGIN * abs(harms[0]) else fixed
