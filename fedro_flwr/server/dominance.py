"""Finding the few arrays that carry nearly all the distance between replies.

A rule that goes by distance then sees nothing of the others, and an attacker has a free hand there.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedro_flwr._util.resident import values_at
from fedro_flwr.server.model import Received

# Dominant arrays hold nearly all of the squared distance in few of the values.
NEARLY_ALL, FEW = 0.95, 0.05
_SAMPLE = 2**11  # The number of an array's values from which its spread is estimated.


def dominant_arrays(replies: Sequence[Received], sizes: Mapping[str, int]) -> list[str]:
    """The arrays that dominate the distances. A minority can neither hide one nor make one up."""
    few = FEW * sum(sizes.values())
    if len(replies) < 3 or not any(size <= few for size in sizes.values()):
        return []
    places = {name: _sample(size) for name, size in sizes.items()}
    samples = zip(*(values_at(reply, places) for reply in replies), strict=True)
    spreads = dict(zip(sizes, map(_spread, samples), strict=True))
    total = sum(spreads[name] * sizes[name] for name in sizes)
    found, size, held = list[str](), 0, 0.0
    for name in sorted(sizes, key=spreads.__getitem__, reverse=True):
        found, size, held = [*found, name], size + sizes[name], held + spreads[name] * sizes[name]
        if size > few or not 0 < total < np.inf:
            break
        if held >= NEARLY_ALL * total:
            return found
    return []


def _sample(size: int) -> np.ndarray:
    """Places in an array, in steps of the golden ratio, which line up with no row length."""
    if size <= _SAMPLE:
        return np.arange(size)
    return (np.arange(_SAMPLE) * 0.618034 % 1 * size).astype(int)


def _spread(samples: Sequence[np.ndarray]) -> float:
    """The typical reply's mean squared distance from the median, for one value."""
    values = np.stack(samples, axis=1, dtype=float)
    middle = np.sort(values)[:, len(samples) // 2, None]
    return float(np.median(np.square(values - middle).mean(axis=0)))
