"""Each update's length, peak and product with w, and a small random projection, in one pass."""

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
    wide,
)

AT_ONCE = 4  # This many rows share their loads of w and of the signs.
AHEAD = 1024  # How many values ahead to prefetch, since one row cannot keep the memory busy.
TILE = 2048  # This many values are summed at a time in the rows' own precision.
TOTALS = 2 + LANES


@kernel
def sketch(
    rows: np.ndarray,
    start: int,
    size: int,
    signs: np.ndarray,
    weight: float,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For each update, add its projection to `sums`, and to `totals` its squared length and its
    product with w, which is the last row. The rest of `totals` holds each lane's greatest square.

    The rows' values are those from `start` on. `signs` and `sums` have their dtype, and `signs`
    holds two periods. Both results have a multiple of AT_ONCE rows. Each value counts `weight`
    times in the squared length and the product.
    """
    last, width, period = len(rows) - 2, sums.shape[1], len(signs) // 2
    w, zero = pointer(rows[-1], signs), splat(signs.dtype.type(0))
    nothing = zero, zero, zero
    for i in range(0, len(sums), AT_ONCE):
        a, b = pointer(rows[i], signs), pointer(rows[min(i + 1, last)], signs)
        c, d = pointer(rows[min(i + 2, last)], signs), pointer(rows[min(i + 3, last)], signs)
        for first in range(0, size, TILE):
            at, end, sign = first, min(size, first + TILE), (start + first) % period - first
            found = nothing, nothing, nothing, nothing
            while at < end:  # Go to the projection's end, in whole vectors and then the rest.
                place = (start + at) & (width - 1)
                stop = min(end, at + width - place)
                whole = stop - (stop - at) % LANES
                where = (a, b, c, d), w, signs, sign, sums, i * width + place - at
                for j in range(at, whole, LANES):
                    prefetch(a, j + AHEAD)
                    prefetch(w, j + AHEAD)
                    found = _add_four(where, j, LANES, found)
                if whole < stop:
                    found = _add_four(where, whole, stop - whole, found)
                at = stop
            for k, row in enumerate((a, b, c, d)):
                if i + k <= last:
                    _add_tile(row, w, first, end, found[k], weight, totals[i + k])


@register_jitable(forceinline=True)
def _add_four(where: Any, j: int, count: int, found: Any) -> Any:
    (a, b, c, d), w, signs, sign, sums, place = where
    shared, width = (load(w, j, count), load(signs, sign + j, count), count), sums.shape[1]
    return (
        _add(load(a, j, count), shared, sums, place + j, found[0]),
        _add(load(b, j, count), shared, sums, place + j + width, found[1]),
        _add(load(c, j, count), shared, sums, place + j + 2 * width, found[2]),
        _add(load(d, j, count), shared, sums, place + j + 3 * width, found[3]),
    )


@register_jitable(forceinline=True)
def _add(x: Any, shared: Any, sums: np.ndarray, place: int, found: Any) -> Any:
    origin, signs, count = shared
    update = x - origin
    store(sums, place, fma(update, signs, load(sums, place, count)), count)
    return (
        fma(update, update, found[0]),
        fma(update, origin, found[1]),
        _greater(update * update, found[2]),
    )


@register_jitable(forceinline=True)
def _greater(a: Any, b: Any) -> Any:
    return if_less(a, b, b, a)


@register_jitable
def _add_tile(
    row: Any, w: Any, first: int, end: int, found: Any, weight: float, totals: np.ndarray
) -> None:
    """Add a tile to `totals`. If its sums may have left float32's range, redo them in float64."""
    square, product = np.float64(total(found[0])), np.float64(total(found[1]))
    if not (totals[0] + square > 1e-28 and square + abs(product) < 1e38):
        squares = products = splat(0.0)
        for j in range(first, end, LANES):
            origin = load(w, j, end - j)
            update = wide(load(row, j, end - j) - origin)
            squares, products = fma(update, update, squares), fma(update, wide(origin), products)
        square, product = total(squares), total(products)
    totals[0] += weight * square
    totals[1] += weight * product
    store(totals, 2, _greater(wide(found[2]), load(totals, 2, LANES)), LANES)
