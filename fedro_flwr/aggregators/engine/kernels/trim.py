"""Per coordinate: sort the rows, average a window of them, and note whose values were in it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from fedro_flwr.aggregators.engine.kernels.blocks import fetching_network, network
from fedro_flwr.aggregators.engine.kernels.jit import kernel
from fedro_flwr.aggregators.engine.kernels.lanes import (
    LANES,
    fma,
    if_equal,
    if_less,
    load,
    pointer,
    prefetch,
    scratch,
    splat,
    store,
    total,
    wide,
)
from fedro_flwr.aggregators.engine.kernels.sums import mean, term

BLOCK = 8  # Two blocks fit in the registers.
AHEAD = 128  # Rows are fetched this far ahead, as the hardware cannot follow dozens of rows.


def batcher(n: int, run: int = 1) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's odd-even merge sort, for input in sorted runs of `run`."""
    while run < n:
        gap = run
        while gap:
            for start in range(gap % run, n - gap, 2 * gap):
                for i in range(start, min(start + gap, n - gap)):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        yield i, i + gap
            gap //= 2
        run *= 2


_sort_block = network(list(batcher(BLOCK)), BLOCK)
_fetch_sorted = fetching_network(list(batcher(BLOCK)), AHEAD)
_merge_blocks = network(list(batcher(2 * BLOCK, run=BLOCK)), BLOCK)


@lru_cache(maxsize=64)
def merges(n: int) -> np.ndarray:
    """Which blocks to merge, in order, to sort n values.

    A sorting network also sorts blocks, if each comparator merges two sorted blocks and splits
    them again. So two small compiled networks serve every n.
    """
    return BLOCK * np.array(list(batcher(-(-n // BLOCK))), np.intp).reshape(-1, 2)


@kernel
def trim(
    rows: np.ndarray,
    schedule: np.ndarray,
    keep: int,
    near_median: bool,
    weights: np.ndarray,
    out: np.ndarray,
    survived: np.ndarray,
) -> bool:
    """Average the middle `keep` values, or the `keep` nearest the median, into `out`.

    The mean is by the rows' `weights`, which sum to 1, and each row's count of kept values is added
    to `survived`. Either may be empty. Returns whether all the input was finite.
    """
    n, real = len(rows), out.dtype.type
    padded = -(-n // BLOCK) * BLOCK
    column, counts = scratch(padded * LANES, out.dtype), scratch(n * LANES, out.dtype)
    counts[:] = 0
    zero, one, half = splat(real(0)), splat(real(1)), splat(0.5)
    poison, weight = zero, splat(1 / keep)
    for j in range(0, len(out), LANES):
        left = len(out) - j
        whole = n // BLOCK * BLOCK if left >= LANES else 0
        for i in range(0, whole, BLOCK):
            poison = poison + _fetch_sorted(rows, i, j, column)
        for i in range(whole, n):
            row = pointer(rows[i], out)
            prefetch(row, j + AHEAD)
            x = load(row, j, left)
            poison = fma(x, zero, poison)  # The sum stays 0 unless x is NaN or infinite.
            store(column, i * LANES, x, LANES)
        for i in range(n, padded):
            store(column, i * LANES, splat(real(np.inf)), LANES)
        for i in range(whole, padded, BLOCK):
            _sort_block(column, i, i)
        for k in range(len(schedule)):
            _merge_blocks(column, schedule[k, 0], schedule[k, 1])

        middle = load(column, n // 2 * LANES, LANES)
        first = (n - keep) // 2
        low = load(column, first * LANES, LANES)
        high = load(column, (first + keep - 1) * LANES, LANES)
        if near_median:
            # Slide the window up from the bottom while that brings it nearer. The value that
            # enters takes the slot of the one that leaves, so the window stays in the first slots.
            first = 0
            median = fma(wide(load(column, (n - 1) // 2 * LANES, LANES)), half, wide(middle) * half)
            for i in range(keep, n):
                old, new = load(column, i % keep * LANES, LANES), load(column, i * LANES, LANES)
                nearer = if_less(wide(new) - median, median - wide(old), new, old)
                store(column, i % keep * LANES, nearer, LANES)
            low = high = load(column, 0, LANES)
            for i in range(1, keep):
                x = load(column, i * LANES, LANES)
                low, high = if_less(x, low, x, low), if_less(high, x, x, high)
        terms = splat(0.0)
        for i in range(first, first + keep):
            terms = fma(term(load(column, i * LANES, LANES), middle), weight, terms)
        store(out, j, mean(terms, middle), left)

        if len(survived) or len(weights):
            at_low = at_high = one
            if near_median or (first > 0 and _is_tied(column, first, keep)) or (n - keep) % 2:
                at_low, at_high = _shares_of_ties(rows, out, j, column, first, keep, low, high)
            terms = mass = splat(0.0)
            for i in range(n):
                x = load(pointer(rows[i], out), j, left)
                inside = if_less(low, x, if_less(x, high, one, zero), zero)
                share = if_equal(x, low, at_low, if_equal(x, high, at_high, inside))
                store(counts, i * LANES, load(counts, i * LANES, LANES) + share, left)
                if len(weights):
                    pull = wide(share) * splat(weights[i])
                    terms, mass = fma(term(x, middle), pull, terms), mass + pull
            if len(weights):
                store(out, j, mean(terms / mass, middle), left)
    for i in range(len(survived)):
        survived[i] += total(wide(load(counts, i * LANES, LANES)))
    return total(poison) == 0


@register_jitable(forceinline=True)
def _is_tied(column: np.ndarray, first: int, keep: int) -> bool:
    """Whether in any lane a value outside the window equals the one at its edge."""
    tied, one = splat(column.dtype.type(0)), splat(column.dtype.type(1))
    for k in (first, first + keep):
        below, above = load(column, (k - 1) * LANES, LANES), load(column, k * LANES, LANES)
        tied = if_equal(below, above, one, tied)
    return total(tied) > 0


@register_jitable(forceinline=True)
def _shares_of_ties(
    rows: np.ndarray,
    out: np.ndarray,
    j: int,
    column: np.ndarray,
    first: int,
    keep: int,
    low: Any,
    high: Any,
) -> tuple[Any, Any]:
    """Rows that tie at an edge of the window split the places that it has for them."""
    one = splat(out.dtype.type(1))
    low_places = high_places = low_rows = high_rows = one - one
    for i in range(first, first + keep):
        x = load(column, i * LANES, LANES)
        low_places = if_equal(x, low, low_places + one, low_places)
        high_places = if_equal(x, high, high_places + one, high_places)
    for i in range(len(rows)):
        x = load(pointer(rows[i], out), j, len(out) - j)
        low_rows = if_equal(x, low, low_rows + one, low_rows)
        high_rows = if_equal(x, high, high_rows + one, high_rows)
    return low_places / low_rows, high_places / high_rows
