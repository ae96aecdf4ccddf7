"""Per coordinate: sort the rows, average a window of them, and note whose values were in it."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fedro_flwr.aggregators.kernels.blocks import network
from fedro_flwr.aggregators.kernels.jit import kernel
from fedro_flwr.aggregators.kernels.lanes import (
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
from fedro_flwr.aggregators.kernels.sums import mean, term

BLOCK = 8  # two blocks fit in the registers
AHEAD = 128  # the hardware's prefetcher cannot follow dozens of rows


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
        residue = zero
        for i in range(n):
            row = pointer(rows[i], out)
            prefetch(row, j + AHEAD)
            x = load(row, j, left)
            residue = fma(x, zero, residue)  # 0 unless x is NaN or infinite
            store(column, i * LANES, x, LANES)
        poison = poison + residue
        for i in range(n, padded):
            store(column, i * LANES, splat(real(np.inf)), LANES)

        for i in range(0, padded, BLOCK):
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
            # Rows that tie at an edge of the window split the places that it has for them.
            low_places = high_places = low_rows = high_rows = zero
            for i in range(first, first + keep):
                x = load(column, i * LANES, LANES)
                low_places = if_equal(x, low, low_places + one, low_places)
                high_places = if_equal(x, high, high_places + one, high_places)
            for i in range(n):
                x = load(pointer(rows[i], out), j, left)
                low_rows = if_equal(x, low, low_rows + one, low_rows)
                high_rows = if_equal(x, high, high_rows + one, high_rows)
            at_low, at_high = low_places / low_rows, high_places / high_rows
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
