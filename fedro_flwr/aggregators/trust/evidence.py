"""What a round says against each client. Each function gives the changes to one kind of debt."""

from collections.abc import Callable

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.trust.ballot import Ballot

MOST_EXAMINED = 64  # clients in a round, at two losses each
STEP = 0.125  # in radii: from the mean, towards a client and away from it
HARM_RATE, HARM_ALLOWED = 0.5, 0.3
STUBBORNNESS_ALLOWED = 0.7

_WORST = 2.0  # what one round can show at most, in typical deviations
_NOISE = 0.1  # of a cosine between projections
_MAD_TO_DEVIATION = 1.48


def harm(
    ballot: Ballot, loss: Callable[[np.ndarray], float], rng: np.random.Generator
) -> np.ndarray:
    """How fast the validation loss rises from the mean towards each row, beside the others."""
    n, near = len(ballot.mean), np.flatnonzero(~ballot.far)
    slopes = np.full(n, np.nan)
    for k in rng.permutation(near)[:MOST_EXAMINED]:
        towards = np.eye(1, n, k)[0] - ballot.mean
        step = STEP * ballot.radius / max(ballot.distances[k], ballot.radius) * towards
        slopes[k] = loss(ballot.mean + step) - loss(ballot.mean - step)

    scores, known = np.where(ballot.far, _WORST, HARM_ALLOWED), np.isfinite(slopes)
    if known.any() and (scale := _median(np.abs(slopes[known]), ballot.voices[known])):
        scores[known] = (slopes[known] / scale / _MAD_TO_DEVIATION).clip(-_WORST, _WORST)
    return HARM_RATE * (scores - HARM_ALLOWED)


def stubbornness(ballot: Ballot, changes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Whether a client's update has given way as the model moved, since it last took part.

    Whoever descends a loss asks for less of a direction once the model has gone that way, so the
    change in its update opposes the model's move. Whoever climbs asks for more.
    """
    sizes, distances = lengths(changes), lengths(moves)
    cosines = (changes / np.where(sizes > 0, sizes, 1)[:, None] * moves).sum(axis=1) / distances
    scores = np.zeros(len(cosines))
    if (known := np.isfinite(cosines)).any():  # a newcomer has no past, and is not judged
        cosines, voices = cosines[known], ballot.voices[known]
        typical = _median(cosines, voices)
        deviation = _MAD_TO_DEVIATION * _median(np.abs(cosines - typical), voices)
        excess = (cosines - typical) / max(-typical, deviation, _NOISE)
        scores[known] = (excess - STUBBORNNESS_ALLOWED).clip(-1, _WORST)
    return scores


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort(kind="stable")
    below = weights[order].cumsum()
    return float(values[order][np.searchsorted(below, below[-1] / 2)])
