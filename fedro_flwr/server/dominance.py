"""Finding the few arrays that carry nearly all the distance between replies.

A rule that goes by distance then sees nothing of the others, and an attacker has a free hand there.
"""

from collections.abc import Sequence

import numpy as np

from fedro_flwr.server.model import Arrays

NEARLY_ALL, FEW = 0.95, 0.05  # of the squared distance, and of the values
_SAMPLE = 2**11  # values of an array, from which its spread is estimated


def dominant_arrays(replies: Sequence[Arrays], names: Sequence[str]) -> list[str]:
    """It goes by medians, so a minority of the replies can neither hide one nor make one up."""
    sizes = {name: replies[0][name].size for name in names}
    few = FEW * sum(sizes.values())
    if len(replies) < 3 or not any(size <= few for size in sizes.values()):
        return []
    spreads = {name: _spread([reply[name] for reply in replies]) for name in names}
    total = sum(spreads[name] * sizes[name] for name in names)
    found, size, held = list[str](), 0, 0.0
    for name in sorted(names, key=spreads.__getitem__, reverse=True):
        found, size, held = [*found, name], size + sizes[name], held + spreads[name] * sizes[name]
        if size > few or not 0 < total < np.inf:
            break
        if held >= NEARLY_ALL * total:
            return found
    return []


def _spread(arrays: Sequence[np.ndarray]) -> float:
    """The typical reply's mean squared distance from the median, for one value."""
    size = arrays[0].size
    # Steps of the golden ratio fall into step with no row length.
    at = np.arange(size) if size <= _SAMPLE else (np.arange(_SAMPLE) * 0.618034 % 1 * size)
    values = np.stack([x.flat[at.astype(int, copy=False)] for x in arrays], axis=1, dtype=float)
    middle = np.sort(values)[:, len(arrays) // 2, None]
    return float(np.median(np.square(values - middle).mean(axis=0)))
