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
AHEAD = 32 * LANES


@kernel
def sketch(
    rows: np.ndarray, start: int, size: int, signs: np.ndarray, squares: np.ndarray, out: np.ndarray
) -> None:
    """Value p of each row less the last row goes, times sign p % PERIOD, to place p % WIDTH.

    The rows' values are those from `start` on. `signs` has their dtype, and LANES more than a
    period. The results are added to `squares` and `out`.
    """
    sums, w = scratch(WIDTH, signs.dtype), pointer(rows[-1], signs)
    for i in range(len(rows) - 1):
        row, square, sign = pointer(rows[i], signs), splat(0.0), start % PERIOD
        sums[:] = 0
        for j in range(0, size, LANES):
            prefetch(row, j + AHEAD)
            update, place = load(row, j, size - j) - load(w, j, size - j), j & (WIDTH - 1)
            square = fma(wide(update), wide(update), square)
            added = fma(update, load(signs, sign, LANES), load(sums, place, LANES))
            store(sums, place, added, LANES)
            sign += LANES if sign + LANES < PERIOD else LANES - PERIOD
        squares[i] += total(square)
        for place in range(WIDTH):
            out[i, (start + place) % WIDTH] += sums[place]
