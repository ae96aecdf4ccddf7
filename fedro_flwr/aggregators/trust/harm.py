"""The evidence from the server's own examples: who raises the loss on them."""

from collections.abc import Callable

import numpy as np

from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.trust.conduct import MAD_TO_DEVIATION
from fedro_flwr.aggregators.trust.memory import Clients

MOST_EXAMINED = 64  # clients in a round, at two losses each
CHECKED = 3  # of those, whose slope is measured again to tell it from noise
STEP = 0.125  # in typical distances: from the mean, towards a client and away from it
ALLOWED, PRICE = 0.6, 1.6  # in typical slopes, and the penalty for each one beyond
RATE = 0.25  # of a running average
_MOST_NOISE = 0.5  # in typical slopes
_WORST = 2.0  # what one round can show at most, in typical slopes


def slopes(
    points: np.ndarray,
    shares: np.ndarray,
    loss: Callable[[np.ndarray], float],
    rng: np.random.Generator,
) -> np.ndarray:
    """How fast the loss rises from the mean towards each row, in typical slopes. NaN if unknown."""
    n, distances = len(points), lengths(points - shares @ points)
    found, radius = np.full(n, np.nan), np.median(distances)

    def rise(k: int, length: float) -> float:
        step = length * radius / max(distances[k], radius) * (np.eye(1, n, k)[0] - shares)
        return loss(shares + step) - loss(shares - step)

    examined = rng.permutation(n)[: MOST_EXAMINED if radius else 0]
    found[examined] = [rise(k, STEP) for k in examined]
    known = np.isfinite(found)
    if not shares[known].any() or not (scale := _median(np.abs(found[known]), shares[known])):
        return np.full(n, np.nan)
    # A true slope gives half the rise over half the step. Dropout, or coarse rounding, does not.
    errors = [found[k] - 2 * rise(k, STEP / 2) for k in examined[known[examined]][:CHECKED]]
    if np.median(np.abs(errors)) > _MOST_NOISE * scale:
        return np.full(n, np.nan)
    return np.where(known, (found / scale / MAD_TO_DEVIATION).clip(-_WORST, _WORST), np.nan)


def blamed(clients: Clients, slopes: np.ndarray) -> Clients:
    """The penalty is a running average, and no sum: on a small validation set some honest clients
    always seem to do a little harm, and a sum would silence them.
    """
    change = RATE * np.nan_to_num(PRICE * (slopes - ALLOWED) - clients.penalties[:, 0])
    return clients._replace(penalties=clients.penalties + change[:, None] * [1, 0])


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort(kind="stable")
    below = weights[order].cumsum()
    return float(values[order][np.searchsorted(below, below[-1] / 2)])
