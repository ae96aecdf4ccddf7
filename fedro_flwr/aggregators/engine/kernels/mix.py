"""Weighted means of rows, accumulated in float64.

Each kernel returns whether all that it wrote is finite.
"""

import numpy as np

from fedro_flwr.aggregators.engine.kernels.jit import kernel
from fedro_flwr.aggregators.engine.kernels.lanes import (
    LANES,
    fma,
    load,
    pointer,
    prefetch,
    splat,
    store,
    total,
)
from fedro_flwr.aggregators.engine.kernels.sums import mean, term

AHEAD = 128


@kernel
def mix(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> bool:
    """out = weights @ rows, for weights that sum to 1. The first row should be the heaviest."""
    poison = zero = splat(0.0)
    for j in range(0, len(out), LANES):
        left = len(out) - j
        anchor, terms = load(pointer(rows[0], out), j, left), zero
        for i in range(len(rows)):
            row = pointer(rows[i], out)
            prefetch(row, j + AHEAD)
            terms = fma(term(load(row, j, left), anchor), splat(weights[i]), terms)
        poison = fma(terms, zero, poison)
        store(out, j, mean(terms, anchor), left)
    return total(poison) == 0


@kernel
def mix_many(rows: np.ndarray, weights: np.ndarray, heaviest: np.ndarray, out: np.ndarray) -> bool:
    """`mix` for a matrix of weights. Four means are taken at once, so that they share loads."""
    last, size = len(weights) - 1, out.shape[1]
    poison = zero = splat(0.0)
    used = np.empty(len(rows), np.uintp)  # An unsigned index needs no test for being negative.
    for a in range(0, len(weights), 4):
        b, c, d, count = min(a + 1, last), min(a + 2, last), min(a + 3, last), 0
        for k in range(len(rows)):
            if weights[a, k] or weights[b, k] or weights[c, k] or weights[d, k]:
                used[count], count = k, count + 1
        for j in range(0, size, LANES):
            left = size - j
            anchor_a = load(pointer(rows[heaviest[a]], out), j, left)
            anchor_b = load(pointer(rows[heaviest[b]], out), j, left)
            anchor_c = load(pointer(rows[heaviest[c]], out), j, left)
            anchor_d = load(pointer(rows[heaviest[d]], out), j, left)
            terms_a = terms_b = terms_c = terms_d = zero
            for k in range(count):
                i = used[k]
                row = pointer(rows[i], out)
                prefetch(row, j + AHEAD)
                x = load(row, j, left)
                terms_a = fma(term(x, anchor_a), splat(weights[a, i]), terms_a)
                terms_b = fma(term(x, anchor_b), splat(weights[b, i]), terms_b)
                terms_c = fma(term(x, anchor_c), splat(weights[c, i]), terms_c)
                terms_d = fma(term(x, anchor_d), splat(weights[d, i]), terms_d)
            poison = poison + (terms_a * zero + terms_b * zero + terms_c * zero + terms_d * zero)
            store(out, a * size + j, mean(terms_a, anchor_a), left)
            store(out, b * size + j, mean(terms_b, anchor_b), left)
            store(out, c * size + j, mean(terms_c, anchor_c), left)
            store(out, d * size + j, mean(terms_d, anchor_d), left)
    return total(poison) == 0
