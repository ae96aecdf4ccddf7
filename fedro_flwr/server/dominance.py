"""Noticing that a few coordinates carry nearly all the distance between replies.

A rule that goes by distance then sees nothing of the others, and an attacker has a free hand there.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedro_flwr.aggregators.cpu import flat_slice
from fedro_flwr.server.model import Arrays

NEARLY_ALL, FEW = 0.95, 0.05  # of the squared distance, and of the coordinates
_PAIRS = 3
_LARGEST = 2**20  # values, of small arrays, that are searched for those few
_WINDOW = 2**16


def dominant_array(replies: Sequence[Arrays], names: Sequence[str]) -> str | None:
    """The array that holds most of those few, if most pairs of replies agree on it."""
    pairs = [*zip(replies[::2], replies[1::2], strict=False)][:_PAIRS]
    votes = Counter(_between(a, b, names) for a, b in pairs if len(names) > 1)
    return next((name for name, count in votes.items() if 2 * count > len(pairs)), None)


@np.errstate(all="ignore")
def _between(a: Arrays, b: Arrays, names: Sequence[str]) -> str | None:
    total, small = 0.0, dict[str, np.ndarray]()
    for name in names:
        for at in range(0, a[name].size, _WINDOW):
            x, y = (flat_slice(each[name], at, _WINDOW) for each in (a, b))
            offsets = np.subtract(x, y, dtype=np.result_type(x, np.float32))
            total += float(np.einsum("i,i", offsets, offsets))
        if a[name].size <= _WINDOW and sum(map(len, small.values())) < _LARGEST:
            small[name] = np.square(offsets, dtype=float)
    if not small or not 0 < total < np.inf:
        return None
    sums = {name: squares.sum() for name, squares in small.items()}
    if sum(sums.values()) < NEARLY_ALL * total:
        return None
    few = max(1, int(FEW * sum(a[name].size for name in names)))
    largest = np.sort(np.concatenate([*small.values()]))[-few:]
    return max(sums, key=sums.__getitem__) if largest.sum() >= NEARLY_ALL * total else None
