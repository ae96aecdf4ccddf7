"""Inner products of the rows, with one of the rows as the origin."""

import numpy as np
from numba.extending import register_jitable

from fedro_flwr.aggregators.engine.kernels.blocks import SIDE, products
from fedro_flwr.aggregators.engine.kernels.jit import kernel
from fedro_flwr.aggregators.engine.kernels.lanes import (
    LANES,
    load,
    pointer,
    prefetch,
    scratch,
    splat,
    store,
    wide,
)

TILE, PANEL = 256, 16  # A panel of a tile's rows fits in the first-level cache.
STRIDE = TILE + 8  # The padding keeps the rows of a tile in different cache sets.
AHEAD = 2 * TILE  # If only one tile is fetched ahead, the rows arrive too late.

# A rough product is off by at most this times the two lengths: each term is rounded in its two
# subtractions, in TILE / LANES additions along the tile, and in up to four across the lanes.
ROUGHNESS = (TILE / LANES + 8) * 2.0**-24

_add_products = products(STRIDE)


@kernel
def gram(
    rows: np.ndarray, scales: np.ndarray, size: int, like: np.ndarray, out: np.ndarray
) -> None:
    """Add <y_i, y_j> for i >= j to `out`, where y_i = scales[i] * (rows[i] - rows[-1]).

    `out` is padded to a multiple of SIDE each way. Every pair is summed in the same order, so equal
    rows give equal bits.
    """
    n, padded = len(rows) - 1, len(out)
    tile, centre = scratch(padded * STRIDE, np.float64), scratch(TILE, np.float64)
    tile[n * STRIDE :] = 0
    half = splat(0.5)
    for start in range(0, size, TILE):
        width = min(TILE, size - start)
        row = pointer(rows[n], like)
        for k in range(0, width, LANES):
            prefetch(row, start + AHEAD + k)
            store(centre, k, wide(load(row, start + k, width - k)), LANES)
        for i in range(n):
            row, scale = pointer(rows[i], like), scales[i]
            for k in range(0, width, LANES):
                prefetch(row, start + AHEAD + k)
                x, c = wide(load(row, start + k, width - k)), load(centre, k, LANES)
                y = x - c if scale == 1 else (x * half - c * half) * splat(2 * scale)
                store(tile, i * STRIDE + k, y, LANES)
        _multiply(tile, width, out)


@kernel
def rough_gram(rows: np.ndarray, size: int, like: np.ndarray, out: np.ndarray) -> None:
    """A faster `gram` for unscaled rows of float32, which sums in float32 within each tile."""
    n, padded = len(rows) - 1, len(out)
    tile, centre = scratch(padded * STRIDE, np.float32), pointer(rows[n], like)
    tile[n * STRIDE :] = 0
    for start in range(0, size, TILE):
        width = min(TILE, size - start)
        for i in range(n):
            row = pointer(rows[i], like)
            for k in range(0, width, LANES):
                prefetch(row, start + AHEAD + k)
                y = load(row, start + k, width - k) - load(centre, start + k, width - k)
                store(tile, i * STRIDE + k, y, LANES)
        _multiply(tile, width, out)


@register_jitable
def _multiply(tile: np.ndarray, width: int, out: np.ndarray) -> None:
    for panel in range(0, len(out), PANEL):
        end = min(panel + PANEL, len(out))
        for j in range(0, end, SIDE):
            for i in range(max(j, panel), end, SIDE):
                _add_products(tile, i, j, width, out)


@kernel
def mirrored(lower: np.ndarray, n: int, centre: int) -> np.ndarray:
    """All the products, from what `gram` gave for n rows, with zeros put in for the centre."""
    out = np.zeros((n + 1, n + 1))
    for i in range(n):
        for j in range(i + 1):
            a, b = i + (i >= centre), j + (j >= centre)
            out[a, b] = out[b, a] = lower[i, j]
    return out
