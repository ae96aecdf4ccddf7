from dataclasses import dataclass

import numpy as np

from fedro_flwr._util.trees import as_array
from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.jit import reduction
from fedro_flwr.aggregators.engine.kernels.updates import sum_of_signs
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.aggregators.rules._coordinates import cutoffs, lengths_from, near_median

LARGEST = 0.3  # The part of each update whose signs are compared with the majority's.


@dataclass(frozen=True)
class AlignIns(Rule):
    """Keep the updates that are near the median in their cosine with w, and in how many of their
    largest values have the majority's sign. Clip them to their median length (Xu et al., 2025a).
    """

    needs_fhat = False
    finds_attackers = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        if not rows.d:
            return rows.mean_of(np.ones(rows.n))
        least, units = cutoffs(rows, max(1, int(LARGEST * rows.d)))
        w = as_array(rows.w).astype(rows.dtype, copy=False)
        # The length of w divides every cosine alike, so any unit of w gives the same verdict.
        of_w = 1 / max(float(w.max()), -float(w.min()), 1e-300)

        def measure(span: slice, tile: np.ndarray) -> np.ndarray:
            majority = np.sign(sum_of_signs(tile))
            return _sums(tile, 1 / units, least, majority, np.multiply(w[span], of_w, dtype=float))

        squares, along_w, large, agreeing = np.sum(rows.scan(measure), axis=0)
        cosines = along_w / np.sqrt(np.where(squares > 0, squares, 1))
        kept = near_median(np.array([cosines, agreeing / large]), 1).all(axis=0)
        if not kept.any():
            return rows.sum(np.zeros(rows.n))
        lengths, weights = lengths_from(squares, units), kept * rows.masses
        limit = np.sort(lengths[kept])[(kept.sum() - 1) // 2]
        return rows.sum(weights / weights.sum() * shrinkage(lengths, limit))


@reduction
def _sums(
    tile: np.ndarray, scales: np.ndarray, least: np.ndarray, majority: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """Each update's square, its product with w, its large values, and those that agree in sign."""
    out = np.empty((4, len(tile)))
    for i in range(len(tile)):
        square, product, large, agreeing = 0.0, 0.0, 0, 0
        for j in range(len(w)):
            x = tile[i, j]
            scaled, is_large = x * scales[i], abs(x) >= least[i]
            square += scaled * scaled
            product += scaled * w[j]
            large += is_large
            agreeing += is_large & (np.int32(x > 0) - np.int32(x < 0) == majority[j])
        out[0, i], out[1, i], out[2, i], out[3, i] = square, product, large, agreeing
    return out
