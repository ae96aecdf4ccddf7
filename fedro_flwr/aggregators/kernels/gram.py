"""Inner products of the rows, all seen from one of them, in float64."""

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

TILE = 512
STRIDE = TILE + 8  # keeps the rows of a tile in different cache sets


@kernel
def gram(
    rows: np.ndarray, centre: int, scales: np.ndarray, size: int, like: np.ndarray, out: np.ndarray
) -> None:
    """Add <y_i, y_j> for i >= j to `out`, where y_i = scales[i] * (rows[i] - centre).

    `out` is padded to a multiple of 4 each way. Every pair is summed in the same order, so equal
    rows give equal bits.
    """
    n, padded = len(rows), len(out)
    tile = scratch(padded * STRIDE, np.float64)
    tile[n * STRIDE :] = 0
    zero, half = splat(0.0), splat(0.5)
    for start in range(0, size, TILE):
        width = min(TILE, size - start)
        for i in range(n):
            row, base, scale = pointer(rows[i], like), pointer(centre, like), splat(2 * scales[i])
            for k in range(0, width, LANES):
                x, c = wide(load(row, start + k, width - k)), wide(load(base, start + k, width - k))
                store(tile, i * STRIDE + k, (x * half - c * half) * scale, LANES)

        fetched = 0
        for i in range(0, padded, 4):
            for j in range(0, min(i + 4, n), 2):
                # While this block computes, one more row of the next tile arrives.
                coming = pointer(rows[fetched] if fetched < n else centre, like)
                fetched += 1
                s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = zero
                for k in range(0, width, LANES):
                    prefetch(coming, start + TILE + k)
                    b0 = load(tile, j * STRIDE + k, LANES)
                    b1 = load(tile, (j + 1) * STRIDE + k, LANES)
                    a = load(tile, i * STRIDE + k, LANES)
                    s00, s01 = fma(a, b0, s00), fma(a, b1, s01)
                    a = load(tile, (i + 1) * STRIDE + k, LANES)
                    s10, s11 = fma(a, b0, s10), fma(a, b1, s11)
                    a = load(tile, (i + 2) * STRIDE + k, LANES)
                    s20, s21 = fma(a, b0, s20), fma(a, b1, s21)
                    a = load(tile, (i + 3) * STRIDE + k, LANES)
                    s30, s31 = fma(a, b0, s30), fma(a, b1, s31)
                out[i, j] += total(s00)
                out[i, j + 1] += total(s01)
                out[i + 1, j] += total(s10)
                out[i + 1, j + 1] += total(s11)
                out[i + 2, j] += total(s20)
                out[i + 2, j + 1] += total(s21)
                out[i + 3, j] += total(s30)
                out[i + 3, j + 1] += total(s31)
