from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.jit import reduction
from fedro_flwr.aggregators.engine.kernels.small import matmul
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.aggregators.rules._coordinates import cutoffs, lengths_from, moved, near_median

SMALLEST = 0.3  # The part of each update that does not count when it is judged.


@dataclass(frozen=True)
class LASA(Rule):
    """In each layer, keep the updates whose large values are near the median in length and in the
    balance of their signs. Clip whole updates to the median length (Xu et al., 2025b).
    """

    needs_fhat = False
    finds_attackers = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        if not rows.d:
            return rows.mean_of(np.ones(rows.n))
        least, units = cutoffs(rows, rows.d - int(SMALLEST * rows.d))
        edges = [layer.span.start for layer in context.layers or ()] or [0]

        def measure(span: slice, tile: np.ndarray) -> list[tuple[int, np.ndarray]]:
            return [(k, _sums(part, 1 / units, least)) for k, part in _by_layer(edges, span, tile)]

        sums = np.zeros((len(edges), 4, rows.n))
        for found in rows.scan(measure):
            for k, each in found:
                sums[k] += each
        whole, squares, positive, negative = sums.swapaxes(0, 1)
        balances = (positive - negative) / (positive + negative).clip(1)
        kept = near_median(lengths_from(squares, units), 2) & near_median(balances, 1)
        weights = (kept | ~kept.any(axis=1, keepdims=True)) * rows.masses
        lengths = lengths_from(whole.sum(axis=0), units)
        weights *= shrinkage(lengths, np.median(lengths)) / weights.sum(axis=1, keepdims=True)

        def update(span: slice, tile: np.ndarray) -> np.ndarray:
            parts = _by_layer(edges, span, tile)
            return np.concatenate([matmul(weights[k : k + 1], part)[0] for k, part in parts])

        return Outcome(moved(rows, update), rows.shares(np.diff([*edges, rows.d]) @ weights))


def _by_layer(edges: list[int], span: slice, tile: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The parts of a tile, each with the number of its layer. The layers start at `edges`."""
    for k in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        stop = edges[k + 1] - span.start if k + 1 < len(edges) else None
        yield k, np.ascontiguousarray(tile[:, max(0, edges[k] - span.start) : stop])


@reduction
def _sums(tile: np.ndarray, scales: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Each update's square. Of its large values: their square, and how many have each sign."""
    out = np.empty((4, len(tile)))
    for i in range(len(tile)):
        whole, square, positive, negative = 0.0, 0.0, 0, 0
        for j in range(tile.shape[1]):
            x = tile[i, j]
            scaled, is_large = x * scales[i], abs(x) >= least[i]
            whole += scaled * scaled
            square += scaled * scaled if is_large else 0.0
            positive += is_large & (x > 0)
            negative += is_large & (x < 0)
        out[0, i], out[1, i], out[2, i], out[3, i] = whole, square, positive, negative
    return out
