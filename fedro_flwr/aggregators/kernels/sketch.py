"""Each update's length, its product with w, and a small random projection of it, in one pass."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import (
    LANES,
    fma,
    load,
    pointer,
    splat,
    store,
    total,
    wide,
)

AT_ONCE = 4  # rows, which share their loads of w and of the signs
TILE = 1024  # values that are summed in the rows' own precision


@kernel
def sketch(
    rows: np.ndarray, start: int, size: int, signs: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    """For each row less w, the last, add its projection to `sums`, and to `totals` its squared
    length and its product with w.

    The rows' values are those from `start` on. `signs` and the rows of `sums` have their dtype, and
    run on for LANES values beyond a period. Both results have a multiple of AT_ONCE rows.
    """
    last, stride, period = len(rows) - 2, sums.shape[1], len(signs) - LANES
    w, zero = pointer(rows[-1], signs), splat(signs.dtype.type(0))
    for i in range(0, len(sums), AT_ONCE):
        a, b = pointer(rows[i], signs), pointer(rows[min(i + 1, last)], signs)
        c, d = pointer(rows[min(i + 2, last)], signs), pointer(rows[min(i + 3, last)], signs)
        at = start % period
        for first in range(0, size, TILE):
            end = min(size, first + TILE)
            of_a = of_b = of_c = of_d = zero, zero
            for j in range(first, end, LANES):
                left, place = size - j, i * stride + (start + j & stride - LANES - 1)
                shared = load(w, j, left), load(signs, at, LANES)
                of_a = _add(load(a, j, left), shared, sums, place, of_a)
                of_b = _add(load(b, j, left), shared, sums, place + stride, of_b)
                of_c = _add(load(c, j, left), shared, sums, place + 2 * stride, of_c)
                of_d = _add(load(d, j, left), shared, sums, place + 3 * stride, of_d)
                at += LANES if at + LANES < period else LANES - period
            _total(a, w, first, end, of_a, totals, i)
            _total(b, w, first, end, of_b, totals, i + 1)
            _total(c, w, first, end, of_c, totals, i + 2)
            _total(d, w, first, end, of_d, totals, i + 3)


@register_jitable
def _add(x: Any, shared: Any, sums: np.ndarray, place: int, so_far: Any) -> Any:
    origin, signs = shared
    update = x - origin
    store(sums, place, fma(update, signs, load(sums, place, LANES)), LANES)
    return fma(update, update, so_far[0]), fma(update, origin, so_far[1])


@register_jitable
def _total(row: Any, w: Any, first: int, end: int, lanes: Any, totals: np.ndarray, i: int) -> None:
    """A tile that may have left the range of float32 is summed again, in float64."""
    square, product = np.float64(total(lanes[0])), np.float64(total(lanes[1]))
    if not (1e-28 < square < 1e38 and abs(product) < 1e38):
        squares = products = splat(0.0)
        for j in range(first, end, LANES):
            origin = load(w, j, end - j)
            update = wide(load(row, j, end - j) - origin)
            squares, products = fma(update, update, squares), fma(update, wide(origin), products)
        square, product = total(squares), total(products)
    totals[i, 0] += square
    totals[i, 1] += product
