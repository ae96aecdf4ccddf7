"""Rows in host memory, read in place by the compiled kernels."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from fedro_flwr.aggregators.kernels.gram import gram
from fedro_flwr.aggregators.kernels.mix import mix
from fedro_flwr.aggregators.kernels.trim import merges, trim
from fedro_flwr.aggregators.source import NotFiniteError, Source
from fedro_flwr.aggregators.threads import spread

Model = Sequence[np.ndarray]
Result = TypeVar("Result")

_JOB_VALUES = 2**19  # below this, waking a thread costs more than it gains
_SPAN_VALUES = 2**22  # bounds the copy made of rows that cannot be read in place
_TILE_VALUES = 2**17  # mixed rows are made a cache-sized tile at a time
_ZEROS = np.zeros(2**17)  # stands in for any span of a w that is zero


class Span(NamedTuple):
    """Consecutive values of one of the model's arrays."""

    array: int
    start: int
    size: int
    offset: int  # in the flat model


class ArraySource(Source):
    """Each row is a list of arrays, shaped as those of w. Without a w, it is zero."""

    def __init__(self, rows: Sequence[Model], w: Model | None, dtype: np.dtype) -> None:
        self._rows, self._w, self._dtype = rows, w, dtype
        sizes = tuple(array.size for array in rows[0])
        self._models = [*rows, *([] if w is None else [w])]
        if any(tuple(array.size for array in model) != sizes for model in self._models):
            raise ValueError("the rows differ in size")
        self.n, self.d, self.double = len(rows), sum(sizes), dtype == np.float64
        self._jobs = _plan(sizes, self.n)
        self._addresses: np.ndarray | None = None

    def take(self, order: Sequence[int]) -> "ArraySource":
        return ArraySource([self._rows[i] for i in order], self._w, self._dtype)

    def including(self, model: np.ndarray) -> "ArraySource":
        ends = list(accumulate(array.size for array in self._rows[0]))
        return ArraySource([*self._rows, np.split(model, ends[:-1])], self._w, self._dtype)

    def windows(self) -> Iterator[np.ndarray]:
        width = 64
        for a, array in enumerate(self._rows[0]):
            start = 0
            while start < array.size:
                window = np.zeros((self.n + 1, min(width, array.size - start)), self._dtype)
                for i, model in enumerate(self._models):
                    window[i] = flat_slice(model[a], start, width)
                yield window
                start, width = start + width, min(8 * width, 1 + _TILE_VALUES // self.n)

    def gram(self, centre: int, scales: np.ndarray) -> np.ndarray:
        others = np.delete(np.arange(self.n + 1), centre)  # the centre's own products are zero
        padded, like, scales = -(-self.n // 4) * 4, np.empty(0, self._dtype), scales[others]

        def work(spans: Iterator[tuple[Span, np.ndarray]]) -> np.ndarray:
            part = np.zeros((padded, padded))
            for span, rows in spans:
                gram(rows[others], rows[centre], scales, span.size, like, part)
            return part

        with np.errstate(all="ignore"):
            lower = np.tril(sum(self._run(work), np.zeros((padded, padded)))[: self.n, : self.n])
            products = np.zeros((self.n + 1, self.n + 1))
            products[others[:, None], others] = lower + np.tril(lower, -1).T
        return products

    def mix(self, weights: np.ndarray) -> np.ndarray:
        out = np.empty((len(weights), self.d), self._dtype)

        def work(spans: Iterator[tuple[Span, np.ndarray]]) -> None:
            for span, rows in spans:
                for m in range(len(weights)):
                    target = out[m, span.offset : span.offset + span.size]
                    _require(mix(rows, weights[m : m + 1], target[None]))

        self._run(work)
        return out

    def trim(
        self, weights: np.ndarray | None, keep: int, near_median: bool, count: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        m = self.n if weights is None else len(weights)
        out, schedule = np.empty(self.d, self._dtype), merges(m)

        def work(spans: Iterator[tuple[Span, np.ndarray]]) -> np.ndarray:
            survived = np.zeros(m * count)
            for span, rows in spans:
                target = out[span.offset : span.offset + span.size]
                tiles = [(rows[:-1], target)] if weights is None else _mixed(rows, weights, target)
                for tile, piece in tiles:
                    _require(trim(tile, schedule, keep, near_median, piece, survived))
            return survived

        return out, sum(self._run(work), np.zeros(m * count))

    def _run(self, work: Callable[[Iterator[tuple[Span, np.ndarray]]], Result]) -> list[Result]:
        """Call `work` once per job, with its spans and the addresses of their n + 1 rows."""
        if self._addresses is None:
            table = [[self._address(array) for array in model] for model in self._models]
            self._addresses = np.array(table, np.intp).T
        addresses, zeros = self._addresses, _ZEROS.ctypes.data

        def spans(job: Sequence[Span]) -> Iterator[tuple[Span, np.ndarray]]:
            rows = np.full(self.n + 1, zeros, np.intp)
            for span in job:
                bases = addresses[span.array]
                rows[: len(bases)] = bases + span.start * self._dtype.itemsize
                copies = []  # alive until the kernel has read them
                for i in (bases == 0).nonzero()[0]:
                    values = flat_slice(self._models[i][span.array], span.start, span.size)
                    copies.append(np.ascontiguousarray(values, self._dtype))
                    rows[i] = copies[-1].ctypes.data
                yield span, rows

        return spread(lambda job: work(spans(job)), self._jobs)

    def _address(self, array: np.ndarray) -> int:
        """Where the kernels can read `array`, or 0 if it needs converting first."""
        return array.ctypes.data if array.dtype == self._dtype and array.flags.c_contiguous else 0


def flat_slice(array: np.ndarray, start: int, size: int) -> np.ndarray:
    """Values of an array in C order, without copying more than those."""
    return (array.reshape(-1) if array.flags.c_contiguous else array.flat)[start : start + size]


@lru_cache(maxsize=64)
def _plan(sizes: tuple[int, ...], n: int) -> list[list[Span]]:
    """Cut the model into jobs. The cuts ignore the thread count, so the result's bits do too."""
    d = sum(sizes)
    most = min(64, max(8, 2**22 // n**2))  # each job holds an n × n partial sum
    per_job = 64 * (1 + d // (64 * max(1, min(most, n * d // _JOB_VALUES))))
    per_span = min(len(_ZEROS), 64 * (1 + _SPAN_VALUES // (64 * n)))
    jobs: list[list[Span]] = [[] for _ in range(-(-d // per_job))]
    offset = 0
    for a, size in enumerate(sizes):
        start = 0
        while start < size:
            step = min(size - start, per_span, per_job - offset % per_job)
            jobs[offset // per_job].append(Span(a, start, step, offset))
            start, offset = start + step, offset + step
    return jobs


def _mixed(
    rows: np.ndarray, weights: np.ndarray, target: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The addresses of `weights @ rows` tile by tile, each with its piece of `target`."""
    width = 16 * (1 + _TILE_VALUES // (16 * len(rows)))
    for start in range(0, len(target), width):
        piece = target[start : start + width]
        tile = np.empty((len(weights), len(piece)), target.dtype)
        _require(mix(rows + start * target.itemsize, weights, tile))
        yield tile.ctypes.data + np.arange(len(tile), dtype=np.intp) * piece.nbytes, piece


def _require(finite: bool) -> None:
    if not finite:
        raise NotFiniteError
