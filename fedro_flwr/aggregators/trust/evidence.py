"""What a round says against each client, and the two debts in which that adds up."""

from collections.abc import Callable

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.trust.ballot import Ballot, median

MOST_EXAMINED = 64  # clients in a round, at two losses each
STEP = 0.125  # in radii: from the mean, towards a client and away from it
HARM_ALLOWED, HARM_PRICE = 0.3, 1.6  # in typical deviations, and the debt for each one beyond
HARM_RATE = 0.25  # of a running average
CLEAR_HELP = 1.0  # in typical deviations
STUBBORNNESS_ALLOWED = 0.7

_WORST = 2.0  # what one round can show at most, in typical deviations
_NOISE = 0.1  # of a cosine between projections
_MAD_TO_DEVIATION = 1.48


def slopes(
    ballot: Ballot, loss: Callable[[np.ndarray], float], rng: np.random.Generator
) -> np.ndarray:
    """How fast the validation loss rises from the mean towards each row, in typical deviations.

    It is NaN where it is not known. The far rows are examined first, with up to half of the losses.
    """
    n = len(ballot.mean)
    order, found = rng.permutation(n), np.full(n, np.nan)
    far, near = order[ballot.far[order]], order[~ballot.far[order]]
    for k in [*far[: MOST_EXAMINED // 2], *near][:MOST_EXAMINED]:
        towards = np.eye(1, n, k)[0] - ballot.mean
        step = STEP * ballot.radius / max(ballot.distances[k], ballot.radius) * towards
        found[k] = loss(ballot.mean + step) - loss(ballot.mean - step)

    known = np.isfinite(found)
    usual = known & ~ballot.far
    if usual.any() and (scale := median(np.abs(found[usual]), ballot.voices[usual])):
        return np.where(known, (found / scale / _MAD_TO_DEVIATION).clip(-_WORST, _WORST), np.nan)
    return np.full(n, np.nan)


def clearly_helping(slopes: np.ndarray) -> np.ndarray:
    """The rows that help so clearly that they are heard from however far.

    A client whose classes the model has lost lies far from the rest. Were it left out for that,
    the model would never learn them again.
    """
    return slopes <= -CLEAR_HELP


def harm(debts: np.ndarray, ballot: Ballot, slopes: np.ndarray) -> np.ndarray:
    """An average of the slopes, in which a row that is far and not needed has the worst one.

    It is no sum. On a small validation set some honest clients always seem to do a little harm,
    and a sum would silence them.
    """
    scores = np.where(ballot.far & ~clearly_helping(slopes), _WORST, slopes)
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
