"""How a pass over the model is cut up. Neither cuts nor results depend on the thread count."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

LONGEST_SPAN = 2**17
_JOB_VALUES = 2**19  # For fewer values, waking a thread costs more than it gains.
_SPAN_VALUES = 2**21  # The most values in all rows of a span, which may have to be converted.
_PIECE, _PERIOD = 2**13, 2**16  # A sample takes the first piece of each period of an array.


class Span(NamedTuple):
    """Consecutive values of one of the model's arrays."""

    array: int
    start: int
    size: int
    flat: slice  # The values' place in the flat model.


class Plan(NamedTuple):
    spans: list[Span]
    jobs: list[range]  # Each job is a range of spans.
    # `arrays` and `starts` repeat the spans' fields, to find all addresses at once.
    arrays: np.ndarray
    starts: np.ndarray


@lru_cache(maxsize=64)
def plan(sizes: tuple[int, ...], n: int) -> Plan:
    """The spans and jobs for n models whose arrays have these sizes."""
    d = sum(sizes)
    most = min(64, max(8, 2**22 // n**2))  # Each job holds an n × n partial sum.
    per_job = 256 * (1 + d // (256 * max(1, min(most, n * d // _JOB_VALUES))))
    per_span = min(LONGEST_SPAN, 256 * (1 + _SPAN_VALUES // (256 * n)))
    spans, firsts, offset = list[Span](), list[int](), 0
    for a, size in enumerate(sizes):
        start = 0
        while start < size:
            if offset % per_job == 0:
                firsts.append(len(spans))
            step = min(size - start, per_span, per_job - offset % per_job)
            spans.append(Span(a, start, step, slice(offset, offset + step)))
            start, offset = start + step, offset + step
    jobs = [range(*ends) for ends in pairwise([*firsts, len(spans)])]
    arrays, starts = np.array([span[:2] for span in spans], np.intp).reshape(-1, 2).T
    return Plan(spans, jobs, arrays, starts)


def sample(span: Span, size: int) -> tuple[list[tuple[int, int]], float]:
    """The starts and sizes of a span's sampled pieces, and how many values each value stands for.

    `size` is that of the span's array. An array of one period or less is taken whole.
    """
    if size <= _PERIOD:
        return [(0, span.size)], 1.0
    starts = range(-(span.start % _PERIOD), span.size, _PERIOD)
    ends = ((max(0, start), min(span.size, start + _PIECE)) for start in starts)
    taken = size // _PERIOD * _PIECE + min(_PIECE, size % _PERIOD)
    return [(start, end - start) for start, end in ends if start < end], size / taken
