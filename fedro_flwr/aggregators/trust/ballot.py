"""From the clients' votes to their mean, in which saying the same as others adds nothing."""

from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.rows import shrinkage

CLIP = 1.2  # in radii: no row pulls harder than this
FAR = 2.5  # in median distances: a row beyond this is left out, unless it clearly helps
CROWDING = 1.5  # k who say the same have k / k^1.5 voices between them
LEAP = 4.0  # in typical lengths of an update
_BULK = 0.8  # of the votes
_REPEATS = 4
_FAINT = 0.05  # a sum of squared cosines this small says nothing


class Ballot(NamedTuple):
    mean: np.ndarray  # as weights on the rows
    voices: np.ndarray  # they sum to 1
    distances: np.ndarray  # of the rows, from the centre that they were counted around
    radius: float  # a typical one of those
    far: np.ndarray  # the rows that were left out


def count(
    points: np.ndarray,
    start: np.ndarray,
    votes: np.ndarray,
    masses: np.ndarray | float = 1.0,
    helping: np.ndarray | bool = False,
) -> Ballot:
    """Likeness is seen from a centre, and moves that centre, so this repeats from `start`.

    The sites' `masses` come in only at the end, so that a heavy one cannot set the standard.
    """
    centre, voices = start, np.ones(len(points))
    for repeat in range(_REPEATS):
        offsets = points - centre @ points
        distances = lengths(offsets)
        middle = _middle(distances, votes)
        near = (distances <= FAR * middle) | helping
        # By the voices too, or a bloc at the centre would shrink it.
        radius = min(max(middle, median(distances, voices)), FAR * middle)
        voices = np.zeros(len(points))
        own = votes[near] / votes[near].max()
        voices[near] = own / (1 + likeness(offsets[near], distances[near]) @ own) ** CROWDING
        voices *= masses if repeat == _REPEATS - 1 else 1
        voices /= voices.sum()
        pulls = voices * shrinkage(distances, CLIP * radius)
        centre = (1 - pulls.sum()) * centre + pulls
    return Ballot(centre, voices, distances, radius, ~near)


def suddenly_longer_half(lengths: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The rows of an exact half that is far longer than the other, and than any half was before.

    No median can tell which half of a sample to go by, but the clients' earlier updates can.
    """
    n = len(lengths)
    leaping = lengths > LEAP * max(np.sort(lengths)[(n - 1) // 2], np.sort(before)[n // 2])
    return leaping & (2 * leaping.sum() == n)


def _middle(distances: np.ndarray, votes: np.ndarray) -> float:
    """A median, so that no minority sets the scale, whatever its votes.

    A sample may be half Byzantine. So of two medians, the nearer is taken if the votes say so.
    """
    n = len(distances)
    low, high = np.sort(distances)[[(n - 1) // 2, n // 2]].tolist()
    return low if low and votes[distances <= low].sum() > _BULK * votes.sum() else high


def likeness(offsets: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For each two rows, from 0 to 1: whether they point one way, or stand alike to all others.

    The second sees through whatever a client adds in directions that no other client cares about.
    """
    directions = offsets / np.where(distances > 0, distances, 1)[:, None]
    others = 1 - np.eye(len(offsets))
    cosines = directions @ directions.T * others
    stances = (cosines - np.median(cosines, axis=0)) * others
    squares = np.square(stances).sum(axis=1, keepdims=True) - np.square(stances)  # less the pair's
    alike = stances @ stances.T / np.sqrt((squares + _FAINT) * (squares.T + _FAINT))
    return np.maximum(cosines, alike.clip(0, 1) ** 4) * others


def median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort(kind="stable")
    below = weights[order].cumsum()
    return float(values[order][np.searchsorted(below, below[-1] / 2)])
