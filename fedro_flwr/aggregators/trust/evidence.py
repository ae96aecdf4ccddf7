"""What a round says against each client. Each function updates one kind of debt."""

from collections.abc import Callable

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.trust.ballot import Ballot, median

MOST_EXAMINED = 64  # clients in a round, at two losses each
STEP = 0.125  # in radii: from the mean, towards a client and away from it
HARM_ALLOWED, HARM_PRICE = 0.3, 1.6  # in typical deviations, and the debt for each one beyond
HARM_RATE = 0.25  # of a running average
STUBBORNNESS_ALLOWED = 0.7

_WORST = 2.0  # what one round can show at most, in typical deviations
_NOISE = 0.1  # of a cosine between projections
_MAD_TO_DEVIATION = 1.48


def harm(
    debts: np.ndarray, ballot: Ballot, loss: Callable[[np.ndarray], float], rng: np.random.Generator
) -> np.ndarray:
    """How fast the validation loss rises from the mean towards each row, beside the others.

    This debt is an average, and no sum. On a small validation set some honest clients always seem
    to do a little harm, and a sum would silence them.
    """
    n, near = len(ballot.mean), np.flatnonzero(~ballot.far)
    slopes = np.full(n, np.nan)
    for k in rng.permutation(near)[:MOST_EXAMINED]:
        towards = np.eye(1, n, k)[0] - ballot.mean
        step = STEP * ballot.radius / max(ballot.distances[k], ballot.radius) * towards
        slopes[k] = loss(ballot.mean + step) - loss(ballot.mean - step)

    scores, known = np.where(ballot.far, _WORST, np.nan), np.isfinite(slopes)
    if known.any() and (scale := median(np.abs(slopes[known]), ballot.voices[known])):
        scores[known] = (slopes[known] / scale / _MAD_TO_DEVIATION).clip(-_WORST, _WORST)
    return debts + HARM_RATE * np.nan_to_num(HARM_PRICE * (scores - HARM_ALLOWED) - debts)


def stubbornness(
    debts: np.ndarray, ballot: Ballot, changes: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Whether a client's update has given way as the model moved, since it last took part.

    Whoever descends a loss asks for less of a direction once the model has gone that way, so the
    change in its update opposes the model's move. Whoever climbs asks for more.
    """
    sizes, distances = lengths(changes), lengths(moves)
    cosines = (changes / np.where(sizes > 0, sizes, 1)[:, None] * moves).sum(axis=1) / distances
    scores = np.zeros(len(cosines))
    if (known := np.isfinite(cosines)).any():  # a newcomer has no past, and is not judged
        cosines, voices = cosines[known], ballot.voices[known]
        typical = median(cosines, voices)
        deviation = _MAD_TO_DEVIATION * median(np.abs(cosines - typical), voices)
        excess = (cosines - typical) / max(-typical, deviation, _NOISE)
        scores[known] = (excess - STUBBORNNESS_ALLOWED).clip(-1, _WORST)
    return debts + scores
