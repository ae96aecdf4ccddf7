"""The evidence that needs no data: three angles of each update, beside those of the others.

The course is the way that the model has lately moved. An update's angles are its cosines with the
course and with the weights, and its stubbornness: the cosine between how the update has changed and
how the model has. An honest update shrinks in directions in which the model has already moved, so
that cosine is negative.
"""

from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.source import ModelSketch, Sketch
from fedro_flwr.aggregators.trust.memory import Clients, averaged

MAD_TO_DEVIATION = 1.48
FEW = 8  # clients, whose spread says too little to be used
CLEAR = 0.2  # a cosine with the course from which differences in it say who is learning
_STANDING_RATE, _TYPICAL_RATE = 0.15, 0.1  # of running averages
_NOISE = 0.025  # of a cosine between projections
_NEUTRAL_ROUNDS = 1.5  # that a newcomer is taken to have had already


class Typical(NamedTuple):
    """Of the median client. In some tasks these are near 1, and in others near 0."""

    course: float
    course_size: float  # without its sign
    weights_size: float
    stubbornness: float


class Angles(NamedTuple):
    """Three for each client."""

    cosines: np.ndarray  # NaN where they are not known
    confidence: np.ndarray  # from 0 to 1


def angles(updates: Sketch, w: ModelSketch, course: np.ndarray, past: Clients) -> Angles:
    with_course = updates.projections @ course / updates.lengths / np.linalg.norm(course)
    with_weights = updates.along_w / updates.lengths / w.length
    changes, moves = updates.projections - past.updates, w.projection - past.models
    moved = lengths(moves)
    stubbornness = np.einsum("ij,ij->i", changes, moves) / lengths(changes) / moved
    cosines = np.column_stack([with_course, with_weights, stubbornness])
    confidence = np.isfinite(cosines).astype(float)
    # A client that has seen less of the model's movement, as a late one has, shows less.
    moved[confidence[:, 2] == 0] = np.nan
    confidence[:, 2] = np.nan_to_num(np.minimum(1, moved / _medians(moved[:, None])))
    return Angles(np.where(np.isfinite(cosines), cosines.clip(-1, 1), np.nan), confidence)


def noted(past: Clients, typical: np.ndarray, found: Angles) -> tuple[Clients, Typical]:
    """The running averages after a round with these angles."""
    middle, sizes = _medians(found.cosines), _medians(np.abs(found.cosines))
    rates = np.maximum(_STANDING_RATE, 1 / (past.rounds + 1 + _NEUTRAL_ROUNDS))[:, None]
    changes = np.nan_to_num(found.cosines - middle - past.standings)
    standings = past.standings + rates * found.confidence * changes
    now = np.array([middle[0], sizes[0], sizes[1], middle[2]])
    clients = past._replace(standings=standings, rounds=past.rounds + 1)
    return clients, Typical(*averaged(typical, now, _TYPICAL_RATE))


def excesses(
    standings: np.ndarray, typical: Typical, sizes: np.ndarray, d: int
) -> dict[str, np.ndarray]:
    """How far each client stands out by the last two angles, where 1 is the most that is tolerated.

    The unit is the clients' spread, but no less than a part of the typical angle, nor than chance.
    """
    n, away = len(standings), (standings - np.median(standings, axis=0))[:, 1:]
    chance = max(0.3 / n, d**-0.5)
    floors = [
        max(typical.weights_size, chance),
        max((0.3 + 1 / n) * typical.course_size, -0.2 * typical.stubbornness, chance / 2, _NOISE),
    ]
    spread = MAD_TO_DEVIATION * np.median(np.abs(away), axis=0) * (n > FEW)
    weights, stubbornness = (away / np.maximum(spread, floors)).T
    # Shrinking one layer does harm at an angle that would be harmless the other way.
    shrinking = -away[:, 0] / max(spread[0], typical.weights_size / 2, chance)
    return {
        "weights": np.maximum(_in_company(weights), shrinking) / 3,
        # A small site's updates are mostly noise, which does not give way.
        "stubbornness": stubbornness / 2 * sizes.clip(max=1),
    }


def agreement(standings: np.ndarray, typical: Typical) -> np.ndarray:
    """How much more than the median client each one follows the course: about -1 if not at all.

    It is 0 where the median client does not follow the course either, as in a settled model.
    A lead counts only where that client clearly does, since a bloc leads any course that it sets.
    Of three or four, the median one may be the one that lags, so lagging is measured from the mean.
    """
    own = standings[:, 0] / max(typical.course_size, CLEAR)
    away, followed = own - np.median(own), np.clip(typical.course / CLEAR, 0, 1)
    lag = away * followed if len(own) > 4 else np.minimum(0, own - own.mean())
    return np.where(away * followed > 0, away * followed**3, lag)


def _in_company(values: np.ndarray) -> np.ndarray:
    """One site may lead alone, as the largest does. It stands out only as far as a second does."""
    return np.minimum(values, np.sort(values)[-2])


def _medians(columns: np.ndarray) -> np.ndarray:
    """Of each column's known values, and 0 if it has none."""
    known = (column[np.isfinite(column)] for column in columns.T)
    return np.array([np.median(each) if len(each) else 0 for each in known])
