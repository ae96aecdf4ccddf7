"""Which m of n points make an output look worst.

With D the squared distances among the points and e those to the output, a set S of m points has

    variance = Σ_{i,j in S} D_ij / 2m²    and    squared error + variance = Σ_{i in S} e_i / m.

So the worst S has the largest Σe / ΣD. Neither sum cancels, and neither depends on the dimension.
"""

import math
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from fedro_flwr.aggregators.engine.kernels.small import lengths, squared_distances

_MOST_WORK = 2 * 10**9  # The limit on subsets × n², which takes a few seconds.
_STARTS, _MOST_STEPS = 128, 50


def can_enumerate(n: int, m: int) -> bool:
    return min(m, n - m) < 32 and math.comb(n, m) * n**2 <= _MOST_WORK


def suspects(points: np.ndarray, output: np.ndarray, m: int) -> Iterator[np.ndarray]:
    """A few sets of m points that include the worst set. The origin is a point of the majority.

    Squares hold only half of a float's range, so far outliers would flatten the rest to zero.
    The search is therefore repeated without them, and there is one suspect per scale.
    """
    norms, members = lengths(points), np.arange(len(points))
    while len(members) >= m:
        if (scale := norms[members].max()) == 0:
            yield members[:m]
            return
        scaled = points[members] / scale
        # Only the proportions of e matter.
        away = lengths(points[members] - output)
        e, D = np.square(away / away.max()), squared_distances(scaled)
        if can_enumerate(len(members), m):
            yield members[_enumerate(e, D, m)]
        else:
            centred = scaled - scaled.mean(axis=0)
            target = output / max(scale, away.max()) - scaled.mean(axis=0)
            yield members[_search(e, D, m, np.vstack([centred, target]) @ centred.T)]
        members = members[norms[members] < scale * 1e-100]


def _scores(masks: np.ndarray, e: np.ndarray, D: np.ndarray) -> np.ndarray:
    """Each set's Σe / ΣD. A set too tight for this scale scores 0, and is left to a finer scale."""
    spread = np.einsum("si,si->s", masks @ D, masks)
    return np.divide(masks @ e, spread, out=np.zeros(spread.shape), where=spread > 1e-250)


def _enumerate(e: np.ndarray, D: np.ndarray, m: int) -> np.ndarray:
    n, winners = len(e), []
    left_out = combinations(range(n), n - m)
    while batch := list(islice(left_out, 1 + 2**18 // n)):
        masks = np.ones((len(batch), n))
        np.put_along_axis(masks, np.array(batch, np.intp), 0, axis=1)
        winners.append(masks[_scores(masks, e, D).argmax()].copy())
    return winners[_scores(np.array(winners), e, D).argmax()] > 0


def _search(e: np.ndarray, D: np.ndarray, m: int, directions: np.ndarray) -> np.ndarray:
    """Improve many sets at once: each point's nearest m, and the m farthest in each direction.

    A set with the score q is replaced by the m points with the largest e_i - 2q Σ_{j in S} D_ij.
    That never lowers the score, since the new set is no farther from its own mean than the old.
    """
    masks = _smallest(np.vstack([D, -e, directions]), m)
    masks = masks[_scores(masks, e, D).argsort()[-_STARTS:]]
    for _ in range(_MOST_STEPS):
        before, masks = masks, _smallest(2 * _scores(masks, e, D)[:, None] * (masks @ D) - e, m)
        if np.array_equal(before, masks):
            break
    return masks[_scores(masks, e, D).argmax()] > 0


def _smallest(values: np.ndarray, m: int) -> np.ndarray:
    """Masks of the m smallest values in each row."""
    masks = np.zeros(values.shape)
    np.put_along_axis(masks, values.argsort(kind="stable")[:, :m], 1, axis=1)
    return masks
