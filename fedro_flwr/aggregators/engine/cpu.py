"""Rows in host memory, read in place by the compiled kernels."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cache, reduce
from itertools import accumulate
from operator import iadd

import numpy as np

from fedro_flwr.aggregators.engine.jobs import LONGEST_SPAN, Span, plan, sample
from fedro_flwr.aggregators.engine.kernels.blocks import SIDE
from fedro_flwr.aggregators.engine.kernels.gram import gram, mirrored, rough_gram
from fedro_flwr.aggregators.engine.kernels.lanes import scratch
from fedro_flwr.aggregators.engine.kernels.mix import mix, mix_many
from fedro_flwr.aggregators.engine.kernels.sketch import AT_ONCE, TOTALS, sketch
from fedro_flwr.aggregators.engine.kernels.small import address
from fedro_flwr.aggregators.engine.kernels.trim import merges, trim
from fedro_flwr.aggregators.engine.kernels.updates import subtract
from fedro_flwr.aggregators.engine.source import (
    ModelSketch,
    NotFiniteError,
    Projection,
    Result,
    Sketch,
    Source,
)
from fedro_flwr.aggregators.engine.threads import spread

Model = Sequence[np.ndarray]
Spans = Iterator[tuple[Span, np.ndarray]]  # Each span comes with the addresses of its rows.

_TILE_VALUES = 2**16  # Windows and mixed rows are made one cache-sized tile at a time.
_SCAN_WIDTH = 2**13  # With fewer columns in a tile, a scan would spend its time in Python.
_ZEROS = np.zeros(LONGEST_SPAN)  # These zeros stand in for any span of a w that is zero.
_ZEROS_AT = _ZEROS.ctypes.data


class ArraySource(Source):
    """Each row is a list of arrays, shaped as those of w. Without a w, it is zero.

    At the places in `hidden`, every row has w's own array. Sketches skip the places in `aside`.
    """

    def __init__(
        self,
        rows: Sequence[Model],
        w: Model | None,
        dtype: np.dtype,
        hidden: frozenset[int] = frozenset(),
        aside: frozenset[int] = frozenset(),
    ) -> None:
        self._rows, self._w, self._dtype = rows, w, dtype
        self._hidden, self._aside = hidden, aside
        self._sizes = [array.size for array in rows[0]]
        if any([array.size for array in model] != self._sizes for model in self._models):
            raise ValueError("the rows differ in size")
        self.n, self.d, self.double = len(rows), sum(self._sizes), dtype == np.float64
        self._addresses = np.zeros((self.n + 1, len(self._sizes)), np.intp)
        self._addresses[: len(self._models)] = [
            [_address(array, dtype) for array in model] for model in self._models
        ]

    @property
    def _models(self) -> Sequence[Model]:
        return self._rows if self._w is None else [*self._rows, self._w]

    def take(self, order: Sequence[int]) -> "ArraySource":
        taken = copy(self)
        taken._rows, taken.n = [self._rows[i] for i in order], len(order)
        taken._addresses = self._addresses[[*order, self.n]]
        return taken

    def including(self, model: np.ndarray) -> "ArraySource":
        arrays = np.split(model, list(accumulate(self._sizes))[:-1])
        return ArraySource([*self._rows, arrays], self._w, self._dtype)

    def windows(self) -> Iterator[np.ndarray]:
        width, models = 64, self._models
        for a, size in enumerate(self._sizes):
            start = 0
            while start < size:
                window = np.empty((self.n + 1, min(width, size - start)), self._dtype)
                window[-1] = 0
                pieces = [flat_slice(model[a], start, width) for model in models]
                np.concatenate(pieces, out=window[: len(models)].reshape(-1))
                yield window
                start, width = start + width, min(16 * width, 1 + 2 * _TILE_VALUES // self.n)

    def scan(self, work: Callable[[slice, np.ndarray], Result]) -> list[Result]:
        width = max(_SCAN_WIDTH, 2 * _TILE_VALUES // self.n)

        def job(spans: Spans) -> list[Result]:
            results = []
            for span, rows in spans:
                for start in range(0, span.size, width):
                    size, at = min(width, span.size - start), span.flat.start + start
                    tile = np.empty((self.n, size), self._dtype)
                    _require(subtract(rows + start * tile.itemsize, tile))
                    results.append(work(slice(at, at + size), tile))
            return results

        return [each for results in self._run(job, np.arange(self.n + 1)) for each in results]

    def gram(self, centre: int, scales: np.ndarray) -> np.ndarray:
        like, scales = np.empty(0, self._dtype), np.delete(scales, centre)
        return self._products(centre, lambda rows, size, out: gram(rows, scales, size, like, out))

    def rough_gram(self, centre: int) -> np.ndarray:
        """For rows of float32, what `gram` gives without scales, but only within `ROUGHNESS`."""
        like = np.empty(0, self._dtype)
        return self._products(centre, lambda rows, size, out: rough_gram(rows, size, like, out))

    def _products(self, centre: int, add: Callable[..., None]) -> np.ndarray:
        n, shape = self.n, (-(-self.n // SIDE) * SIDE,) * 2
        order = np.array([*range(centre), *range(centre + 1, n + 1), centre])

        def work(spans: Spans) -> np.ndarray:
            part = np.zeros(shape)
            for span, rows in spans:
                add(rows, span.size, part)
            return part

        with np.errstate(all="ignore"):
            return mirrored(reduce(iadd, self._run(work, order), np.zeros(shape)), n, centre)

    def mix(self, weights: np.ndarray) -> np.ndarray:
        out = np.empty((len(weights), self.d), self._dtype)
        for shares, target in zip(weights, out, strict=True):
            self._mix_into(target, shares)
        return out

    def _mix_into(self, out: np.ndarray, weights: np.ndarray) -> None:
        used = (-weights).argsort(kind="stable")  # The heaviest row comes first.
        used = used[weights[used] != 0]
        weights = weights[used]

        def work(spans: Spans) -> None:
            for span, rows in spans:
                _require(mix(rows, weights, out[span.flat]))

        self._run(work, used)

    def trim(
        self,
        mixing: np.ndarray | None,
        keep: int,
        near_median: bool,
        count: bool,
        weights: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        m = self.n if mixing is None else len(mixing)
        out, schedule = np.empty(self.d, self._dtype), merges(m)
        tiles = _whole if mixing is None else _Mixer(mixing)
        by = np.empty(0) if weights is None else weights

        def work(spans: Spans) -> np.ndarray:
            survived = np.zeros(m * count)
            for span, rows in spans:
                for tile, piece in tiles(rows, out[span.flat]):
                    _require(trim(tile, schedule, keep, near_median, by, piece, survived))
            return survived

        return out, sum(self._run(work, np.arange(self.n + 1)), np.zeros(m * count))

    @np.errstate(all="ignore")
    def sketch(self, projection: Projection) -> Sketch:
        signs = np.concatenate([projection.signs] * 2, dtype=self._dtype)
        padded, skipped = -(-self.n // AT_ONCE) * AT_ONCE, self._hidden | self._aside

        def work(spans: Spans) -> tuple[np.ndarray, np.ndarray]:
            size, totals = padded * projection.width, np.zeros((padded, TOTALS))
            sums = scratch(size, self._dtype)[:size].reshape(padded, -1)
            sums[:] = 0
            for span, rows in spans:
                if span.array in skipped:
                    continue
                pieces, weight = [(0, span.size)], 1.0
                if projection.is_sampled:
                    pieces, weight = sample(span, self._sizes[span.array])
                for start, size in pieces:
                    there, at = rows + start * signs.itemsize, span.flat.start + start
                    sketch(there, at, size, signs * weight**0.5, weight, sums, totals)
            return sums[: self.n], totals[: self.n]

        parts = self._run(work, np.arange(self.n + 1))
        projections = reduce(iadd, (x for x, _ in parts), np.zeros((self.n, projection.width)))
        totals = np.reshape([each for _, each in parts], (-1, self.n, TOTALS))
        squares, along_w = totals[..., :2].sum(axis=0).T
        peaks = np.sqrt(totals[..., 2:].max(axis=(0, 2), initial=0))
        return Sketch(np.sqrt(squares), along_w, projections, peaks)

    def sketch_of_w(self, projection: Projection) -> ModelSketch:
        if (model := self._w) is None:
            return ModelSketch(self.d, 0.0, self.d, np.zeros(projection.width))

        @cache
        def without(arrays: frozenset[int]) -> tuple[int, Sketch]:
            size = self.d - sum(self._sizes[k] for k in arrays)
            return size, ArraySource([model], None, self._dtype, aside=arrays).sketch(projection)

        (size, seen), (projected, found) = without(self._hidden), without(self._aside)
        return ModelSketch(size, seen.lengths[0], projected, found.projections[0])

    def _run(self, work: Callable[[Spans], Result], rows: np.ndarray) -> list[Result]:
        """Call `work` once per job, with its spans of the given rows. Row n is w."""
        spans, jobs, arrays, starts = plan(tuple(self._sizes), len(rows))
        bases = self._addresses[rows].T[arrays]
        table = np.add(bases, starts[:, None] * self._dtype.itemsize, order="C")
        unreadable = bases == 0
        for k in (rows == self.n).nonzero()[0] if self._w is None else ():
            table[:, k], unreadable[:, k] = _ZEROS_AT, False
        to_convert, models = unreadable.any(axis=1).tolist(), self._models

        def addressed(job: range) -> Spans:
            for s in job:
                span, copies = spans[s], []  # The copies must live until the kernel has read them.
                for k in unreadable[s].nonzero()[0] if to_convert[s] else ():
                    values = flat_slice(models[rows[k]][span.array], span.start, span.size)
                    copies.append(np.require(values, self._dtype, ["C", "A"]))
                    table[s, k] = copies[-1].ctypes.data
                yield span, table[s]

        return spread(lambda job: work(addressed(job)), jobs)


def array_source(x: np.ndarray) -> ArraySource:
    """The rows of a matrix, with w = 0."""
    dtype = np.dtype(np.float32 if x.itemsize <= 4 else np.float64)
    rows = x if x.strides[1] == x.itemsize else np.ascontiguousarray(x)
    return ArraySource([[row] for row in rows], None, dtype)


def flat_slice(array: np.ndarray, start: int, size: int) -> np.ndarray:
    """Values of an array in C order, without copying more than those."""
    if array.ndim != 1:
        return (array.reshape(-1) if array.flags.c_contiguous else array.flat)[start : start + size]
    return array[start : start + size]


def _address(array: np.ndarray, dtype: np.dtype) -> int:
    """Where the kernels can read `array`, or 0 if it needs converting first."""
    flags = array.flags
    readable = array.dtype == dtype and flags.c_contiguous and flags.aligned
    return address(array.ravel()) if readable else 0


def _whole(rows: np.ndarray, target: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield rows[:-1], target


class _Mixer:
    """Gives the addresses of `weights @ rows` tile by tile, each with its piece of `target`.

    Neighbourhoods often coincide, so each distinct mean is made once.
    """

    def __init__(self, weights: np.ndarray) -> None:
        places: dict[bytes, int] = {}
        self._places = np.array([places.setdefault(w.tobytes(), len(places)) for w in weights])
        self._weights = np.empty((len(places), weights.shape[1]))
        self._weights[self._places] = weights
        self._heaviest = self._weights.argmax(axis=1)

    def __call__(
        self, rows: np.ndarray, target: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width = 16 * (1 + _TILE_VALUES // (16 * len(rows)))
        for start in range(0, len(target), width):
            piece = target[start : start + width]
            tile = np.empty((len(self._weights), len(piece)), target.dtype)
            _require(mix_many(rows + start * target.itemsize, self._weights, self._heaviest, tile))
            yield tile.ctypes.data + self._places * piece.nbytes, piece


def _require(finite: bool) -> None:
    if not finite:
        raise NotFiniteError
