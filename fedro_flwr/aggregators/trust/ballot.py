"""From the clients' votes, sizes and likeness to their shares, and how long an update may be."""

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.rows import shrinkage
from fedro_flwr.aggregators.trust.conduct import FEW
from fedro_flwr.aggregators.trust.memory import NEWCOMER, Clients, votes

LOST = 0.02  # of the typical vote: with less, a client has no say
SURPLUS = 2.0  # in median sites: the weight above the median that all claims together can earn
MOST_DECLARED = 20.0  # in median sites. It excuses a long update, so it must have an end
LONGEST, SHORTEST = 1.45, 1.0  # an update's allowed length, in typical ones
_SUSPECT = 1 / 3  # of the excess that is tolerated: from there on, a claim earns nothing
_PER_AGREEMENT = 0.6  # of that length
_SHARPNESS = 6  # a power of the stances' likeness, so that only nearly equal ones count
_FAINT = 0.05  # a sum of squared cosines this small says nothing


def typical_length(values: np.ndarray) -> float:
    """The median. If half are far longer than the rest, the shorter half sets it."""
    low, high = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]]
    return float(low if len(values) < 3 else min(low / 2 + high / 2, 2 * low))


def relative_sizes(weights: np.ndarray, declared: bool) -> np.ndarray:
    """In medians. For declared ones that unit is lowered until a minority, each with at most one,
    holds at most half. So liars who raise the median cannot shrink the others to nothing.
    """
    n, most = len(weights), (len(weights) - 1) // 2
    if not declared:
        return weights / np.median(weights)
    ceilings = np.sort(weights).cumsum()[n - 2 * most : n - most] / np.arange(1, most + 1)
    unit = ceilings.min(initial=np.median(weights)) if most else weights.min()
    return np.minimum(weights / unit, MOST_DECLARED)


def believed(sizes: np.ndarray, agreement: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Declared sizes, in medians. More than the median counts as far as the updates bear it out.

    A site that trains on more data has less noise in its update, so it follows the course better.
    So does a bloc that sets the course, which is why a site that stands out earns nothing.
    """
    surplus = np.minimum(sizes - 1, 2 * agreement * (1 - excess / _SUSPECT).clip(0, 1)).clip(0)
    return np.minimum(sizes, 1) + surplus * SURPLUS / max(surplus.sum(), SURPLUS)


def allowed_lengths(sizes: np.ndarray, agreement: np.ndarray, course: np.ndarray) -> np.ndarray:
    """In typical lengths. An update that points straight back along the course gets almost none."""
    allowed = (LONGEST + _PER_AGREEMENT * agreement).clip(SHORTEST, LONGEST)
    return allowed * np.sqrt(sizes.clip(1)) * (1 - np.square(course.clip(-1, 0)))


def says(own: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """The votes, as fractions of the most that counts: the median's, or else a newcomer's.

    So attackers who always come back gain nothing on honest clients who are seen once.
    """
    enough = max(np.sort(own)[len(own) // 2], votes(np.array([NEWCOMER])))
    found = heard * np.minimum(own, enough)
    found /= found.max()
    return np.where(found < LOST, 0, found)


def shares(
    clients: Clients, heard: np.ndarray, sizes: np.ndarray, points: np.ndarray, clarity: float
) -> np.ndarray:
    """They sum to 1. Likeness is seen in this round, and in the past, where disguises even out."""
    say = says(votes(clients.penalties), heard)
    found = say * sizes
    if len(say) > 2:
        sent = lengths(past := np.nan_to_num(clients.updates))
        past *= shrinkage(sent, LONGEST * np.median(sent))[:, None]
        alike = np.maximum(_likeness(points, found), _likeness(past, found))
        found *= _discounts(clarity * alike, say)
    return found / found.sum()


def _likeness(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each two rows, from 0 to 1: whether they leave the mean in the same direction, or stand
    alike to all the others. Noise that a client adds lowers the first, but hardly the second.
    """
    offsets = points - shares @ points / shares.sum()
    directions = np.nan_to_num(offsets / lengths(offsets)[:, None])
    others = 1 - np.eye(len(points))
    cosines = directions @ directions.T * others
    if len(points) <= FEW:  # too few others to stand alike to, but by chance
        return cosines.clip(0, 1)
    stances = (cosines - np.median(cosines, axis=0)) * others
    squares = np.square(stances)
    norms = np.sqrt(squares.sum(axis=1, keepdims=True) - squares + _FAINT)  # without the pair's own
    alike = stances @ stances.T / (norms * norms.T)
    return np.maximum(cosines, alike.clip(0) ** _SHARPNESS).clip(0, 1) * others


def _discounts(alike: np.ndarray, say: np.ndarray) -> np.ndarray:
    """For clients with more look-alikes than the median client has: k copies count as 1/k of one.

    Having fewer earns nothing, or the odd one out would gain on a majority that agrees.
    """
    crowds = 1 + np.square(alike) @ say
    return np.square(np.minimum(1, np.median(crowds) / crowds))
