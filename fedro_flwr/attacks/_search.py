"""The search for the scale of an attack that hurts a given rule most."""

import math
from collections.abc import Callable

import numpy as np

_RATIO = 3.0
_POWERS = (0, -1, -2, 1, 2, 3, 4)  # the fixed form's scale is first, so it wins ties
_BISECTIONS = 5


def most_harmful(
    honest: np.ndarray,
    f: int,
    rule: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    push: np.ndarray,
) -> np.ndarray:
    """The update `mean + s * push` that drags the rule's result farthest along `push`.

    Distance from the mean would be a poorer aim: it also rewards making Krum pick an honest
    outlier, which is noise that later rounds undo. Harm grows with s until the rule notices, so
    a coarse grid is followed by bisection towards that cliff.
    """
    rows = np.concatenate([honest, np.empty((f, honest.shape[1]), honest.dtype)])

    def update(power: float) -> np.ndarray:
        return (mean + _RATIO**power * push).astype(honest.dtype)

    def harm(power: float) -> float:
        rows[len(honest) :] = candidate = update(power)
        if not np.isfinite(candidate).all():
            return -math.inf
        along = float(np.einsum("i,i", rule(rows) - mean, push))
        return -math.inf if math.isnan(along) else along

    best: float
    most, best = max(((harm(power), power) for power in _POWERS), key=lambda pair: pair[0])
    for step in 0.5 ** np.arange(1, _BISECTIONS + 1):
        if (found := harm(best + step)) > most:
            most, best = found, best + step
    return update(best)
