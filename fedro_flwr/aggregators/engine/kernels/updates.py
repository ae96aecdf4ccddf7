"""A tile of the rows' updates, and the vote of their signs."""

import numpy as np

from fedro_flwr.aggregators.engine.kernels.jit import kernel
from fedro_flwr.aggregators.engine.kernels.lanes import (
    LANES,
    fma,
    if_less,
    load,
    pointer,
    prefetch,
    splat,
    store,
    total,
)

AHEAD = 512


@kernel
def subtract(rows: np.ndarray, out: np.ndarray) -> bool:
    """out[i] = rows[i] - rows[-1], cut to the range of floats. Returns whether all were finite."""
    w, width, largest = pointer(rows[-1], out), out.shape[1], np.finfo(out.dtype).max
    high, low = splat(largest), splat(-largest)
    poison = zero = splat(out.dtype.type(0))
    for i in range(len(out)):
        row = pointer(rows[i], out)
        for j in range(0, width, LANES):
            prefetch(row, j + AHEAD)
            x, origin = load(row, j, width - j), load(w, j, width - j)
            poison, update = poison + fma(x, zero, origin * zero), x - origin
            update = if_less(low, update, update, low)
            store(out, i * width + j, if_less(update, high, update, high), width - j)
    return total(poison) == 0


@kernel
def sum_of_signs(tile: np.ndarray) -> np.ndarray:
    out = np.zeros(tile.shape[1], np.int32)
    for i in range(len(tile)):
        for j in range(len(out)):
            out[j] += np.int32(tile[i, j] > 0) - np.int32(tile[i, j] < 0)
    return out
