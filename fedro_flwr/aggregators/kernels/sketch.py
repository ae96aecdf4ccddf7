"""Each update's length, its product with w, and a small random projection of it, in one pass."""

import numpy as np

from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import (
    LANES,
    fma,
    load,
    pointer,
    prefetch,
    scratch,
    splat,
    store,
    total,
    wide,
)

PERIOD = 4099  # of the signs: a prime, so that they meet the places in ever new ways
TILE = 1024  # values of each row in turn, so that w and the signs stay in the nearest cache


@kernel
def sketch(rows: np.ndarray, start: int, size: int, signs: np.ndarray, out: np.ndarray) -> None:
    """Value p of each row less the last row goes, times sign p % PERIOD, to place p % width.

    The rows' values are those from `start` on. `signs` has their dtype, and LANES more than a
    period. The results are added to `out`, whose columns are the places, a power of two of them,
    then the squared length, and then the product with the last row.
    """
    n, width = len(rows) - 1, out.shape[1] - 2
    sums, w = scratch(n * width, signs.dtype), pointer(rows[n], signs)
    sums[:] = 0
    for first in range(0, size, TILE):
        for i in range(n):
            row, sign = pointer(rows[i], signs), (start + first) % PERIOD
            square, product = splat(0.0), splat(0.0)
            for j in range(first, min(size, first + TILE), LANES):
                prefetch(row, j + TILE)
                origin = load(w, j, size - j)
                update, place = load(row, j, size - j) - origin, i * width + (j & width - 1)
                square = fma(wide(update), wide(update), square)
                product = fma(wide(update), wide(origin), product)
                added = fma(update, load(signs, sign, LANES), load(sums, place, LANES))
                store(sums, place, added, LANES)
                sign += LANES if sign + LANES < PERIOD else LANES - PERIOD
            out[i, width] += total(square)
            out[i, width + 1] += total(product)
    for i in range(n):
        for place in range(min(width, size)):
            out[i, (start + place) & width - 1] += sums[i * width + place]
