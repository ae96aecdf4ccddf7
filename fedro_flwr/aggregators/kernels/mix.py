"""Weighted means of rows, accumulated in float64."""

import numpy as np

from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import (
    LANES,
    fma,
    load,
    pointer,
    prefetch,
    splat,
    store,
    total,
    wide,
)

AHEAD = 8 * LANES


@kernel
def mix(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> bool:
    """out = weights @ rows, for weights that sum to 1. Returns whether `out` is finite.

    Rows of weight 0 are not read. The sum runs over halves of differences from the heaviest row:
    equal rows give their exact mean, and the largest doubles do not overflow.
    """
    size = out.shape[1]
    zero, half = splat(0.0), splat(0.5)
    poison = zero
    for m in range(len(weights)):
        heaviest = np.argmax(weights[m])
        anchor, target = pointer(rows[heaviest], out), out[m]
        others = np.array([i for i in range(len(rows)) if weights[m, i] and i != heaviest])
        addresses, shares = rows[others], weights[m][others]
        for j in range(0, size, LANES):
            left = size - j
            centre, mean = wide(load(anchor, j, left)) * half, zero
            for i in range(len(others)):
                row = pointer(addresses[i], out)
                prefetch(row, j + AHEAD)
                mean = fma(wide(load(row, j, left)) * half - centre, splat(shares[i]), mean)
            mean = (mean + centre) * splat(2.0)
            poison = poison + mean * zero
            store(target, j, mean, left)
    return total(poison) == 0
