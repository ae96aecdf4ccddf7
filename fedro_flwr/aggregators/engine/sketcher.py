"""A sketch that is made on the way, by whichever pass next reads all the rows."""

from functools import reduce
from operator import iadd

import numpy as np

from fedro_flwr.aggregators.engine.jobs import Span
from fedro_flwr.aggregators.engine.kernels.lanes import scratch
from fedro_flwr.aggregators.engine.kernels.sketch import AT_ONCE, TOTALS, sketch
from fedro_flwr.aggregators.engine.source import Projection, Sketch


class Sketcher:
    """Of the rows that have these `numbers`, the last of which is w's."""

    def __init__(
        self, projection: Projection, numbers: np.ndarray, skipped: frozenset[int], dtype: np.dtype
    ) -> None:
        self._width, self._numbers, self._skipped = projection.width, numbers, skipped
        self._signs = np.concatenate([projection.signs] * 2, dtype=dtype)
        self.result: Sketch | None = None

    def joins(self, numbers: np.ndarray) -> bool:
        """Whether it will be made in a pass over these rows."""
        if self.result or len(numbers) != len(self._numbers):
            return False
        self._places = np.empty_like(numbers)
        self._places[self._numbers.argsort()] = numbers.argsort()
        self._parts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        return np.array_equal(numbers[self._places], self._numbers)

    def add(self, job: range, span: Span, rows: np.ndarray) -> None:
        if span.array not in self._skipped:
            part = self._parts.get(job.start) or self._parts.setdefault(job.start, self._zeros())
            sketch(rows[self._places], span.flat.start, span.size, self._signs, *part)

    @np.errstate(all="ignore")
    def finish(self) -> None:
        parts = [self._zeros(), *map(self._parts.pop, sorted(self._parts))]
        n = len(self._numbers) - 1
        projections = reduce(iadd, (sums for sums, _ in parts), np.zeros(parts[0][0].shape))
        totals = np.array([each[:n] for _, each in parts])
        squares, along_w = totals[..., :2].sum(axis=0).T
        peaks = np.sqrt(totals[..., 2:].max(axis=(0, 2)))
        self.result = Sketch(np.sqrt(squares), along_w, projections[:n], peaks)

    def _zeros(self) -> tuple[np.ndarray, np.ndarray]:
        n = -(-(len(self._numbers) - 1) // AT_ONCE) * AT_ONCE
        sums = scratch(n * self._width, self._signs.dtype)[: n * self._width]
        sums[:] = 0
        return sums.reshape(n, -1), np.zeros((n, TOTALS))
