"""Each update's length, and a small random projection of it, in one pass."""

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

WIDTH = 256  # of a projection. Cosines between projections are off by about 1/√WIDTH
PERIOD = 4099  # of the signs: a prime, so that they meet the places in ever new ways
TILE = 1024  # values of each row in turn, so that w and the signs stay in the nearest cache


@kernel
def sketch(
    rows: np.ndarray, start: int, size: int, signs: np.ndarray, squares: np.ndarray, out: np.ndarray
) -> None:
    """Value p of each row less the last row goes, times sign p % PERIOD, to place p % WIDTH.

    The rows' values are those from `start` on. `signs` has their dtype, and LANES more than a
    period. The results are added to `squares` and `out`.
    """
    n = len(rows) - 1
    sums, w = scratch(n * WIDTH, signs.dtype), pointer(rows[n], signs)
    sums[:] = 0
    for first in range(0, size, TILE):
        for i in range(n):
            row, square, sign = pointer(rows[i], signs), splat(0.0), (start + first) % PERIOD
            for j in range(first, min(size, first + TILE), LANES):
                prefetch(row, j + TILE)
                update = load(row, j, size - j) - load(w, j, size - j)
                square, place = fma(wide(update), wide(update), square), i * WIDTH + (j & WIDTH - 1)
                added = fma(update, load(signs, sign, LANES), load(sums, place, LANES))
                store(sums, place, added, LANES)
                sign += LANES if sign + LANES < PERIOD else LANES - PERIOD
            squares[i] += total(square)
    for i in range(n):
        for place in range(WIDTH):
            out[i, (start + place) % WIDTH] += sums[i * WIDTH + place]
