"""Making a tile of the rows' updates, and the work on it that NumPy would do in several passes."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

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
            poison = poison + fma(x, zero, origin * zero)
            store(out, i * width + j, _between(low, x - origin, high), width - j)
    return total(poison) == 0


@kernel
def sum_of_signs(tile: np.ndarray) -> np.ndarray:
    out = np.zeros(tile.shape[1], np.int32)
    for i in range(len(tile)):
        for j in range(len(out)):
            out[j] += np.int32(tile[i, j] > 0) - np.int32(tile[i, j] < 0)
    return out


@kernel
def saturating_add(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a + b, cut to the range of floats."""
    largest = np.finfo(out.dtype).max
    high, low = splat(largest), splat(-largest)
    for j in range(0, len(out), LANES):
        left = len(out) - j
        prefetch(a, j + AHEAD)
        store(out, j, _between(low, load(a, j, left) + load(b, j, left), high), left)


@register_jitable
def _between(low: Any, x: Any, high: Any) -> Any:
    return if_less(low, x, if_less(x, high, x, high), low)
