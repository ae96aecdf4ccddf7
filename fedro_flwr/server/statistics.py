"""Running means and variances, which come from no gradient, and have units of their own."""

from collections.abc import Sequence

import numpy as np

from fedro_flwr._util.resident import values_at
from fedro_flwr.server.model import Arrays, Received, ServerModel

_DEVIATIONS = 3  # How many median absolute deviations a value may lie from the median.


def averaged(part: ServerModel, replies: Sequence[Received], shares: np.ndarray) -> Arrays:
    """The mean by the sites' shares, in which no minority's values lie far from the median.

    Values may lie as far out as the model's own, since a large site gets nearer to its goal.
    """
    values, own = _stacked(part, replies), _stacked(part, [part.arrays])[0]
    middle = np.median(values, axis=0)
    reach = _DEVIATIONS * np.median(abs(values - middle), axis=0) + abs(own - middle)
    offsets = (values - middle).clip(-reach, reach)
    return part.unflatten(middle + np.einsum("i,ij", shares / shares.sum(), offsets), {})


def magnitudes(part: ServerModel, replies: Sequence[Received]) -> np.ndarray:
    """For each reply, how large its first mean and variance are, beside those of the median site.

    They belong to the layer nearest to the inputs, so they show inputs on another scale.
    """
    sums = abs(_stacked(part.only(part.floats[:2]), replies)).sum(axis=1)
    return sums / np.median(sums)


def _stacked(part: ServerModel, replies: Sequence[Received]) -> np.ndarray:
    places = {name: np.arange(part.arrays[name].size) for name in part.floats}
    return np.array([np.concatenate(values_at(reply, places)) for reply in replies], float)
