"""Metrics that a minority of clients can neither poison nor use to crash a callback."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from fedro_flwr._util.words import escape
from fedro_flwr.server.record import PREFIX

Metrics: TypeAlias = dict[str, Any]

MOST_KEYS, MOST_VALUES = 10_000, 500_000  # in one reply; a value is a number or a character


@dataclass(frozen=True)
class Reports:
    """The clients' metrics, cut down to the keys that a majority reports with one kind of value."""

    checked: list[Metrics]  # per client: numbers clamped, gaps filled, text escaped
    pooled: Metrics  # medians, or weighted means of the above; text where a majority agrees
    weights: list[float]  # per client

    @staticmethod
    def of(
        sent: Sequence[Mapping[str, object]],
        fhat: int | None,
        weights: Sequence[float] | None = None,
    ) -> "Reports":
        """Numbers are clamped to the range left after trimming f̂ from each end, or all but the
        middle if f̂ is None.
        """
        columns: dict[tuple[str, object], dict[int, Any]] = defaultdict(dict)
        for i, metrics in enumerate(sent):
            for key, value in metrics.items():
                if isinstance(key, str) and not key.startswith(PREFIX) and (kind := _kind(value)):
                    columns[key, kind][i] = value

        checked: list[Metrics] = [{} for _ in sent]
        pooled: Metrics = {}
        for (key, kind), column in columns.items():
            if 2 * len(column) <= len(sent):
                continue
            key, values = escape(key), list(column.values())
            if kind in (str, bytes):
                values = [escape(value) for value in values] if kind is str else values
                typical, votes = Counter(values).most_common(1)[0]
            else:
                (typical, values), votes = _clamp(values, fhat), len(values)
            own = dict(zip(column, values, strict=True))
            for i, row in enumerate(checked):
                row[key] = own.get(i, typical)
            if weights is not None and kind not in (str, bytes):
                shares = np.array(weights) / max(weights)
                pooled[key] = (
                    shares / shares.sum() @ np.array([r[key] for r in checked], float)
                ).tolist()
            elif 2 * votes > len(sent):
                pooled[key] = typical
        whole = (int(x) if float(x).is_integer() else x for x in weights or [1] * len(sent))
        return Reports(checked, pooled, [*whole])


def too_large(metrics: Mapping[str, object]) -> bool:
    def size(item: object) -> int:
        return len(item) if isinstance(item, str | bytes | list) else 1

    return (
        len(metrics) > MOST_KEYS or sum(size(k) + size(v) for k, v in metrics.items()) > MOST_VALUES
    )


def is_number(value: Any) -> bool:
    """Whether `value` is a number that a float can hold."""
    if isinstance(value, int | Integral):
        return abs(int(value)) < 2**64
    return isinstance(value, float | Real) and abs(float(value)) < float("inf")


def _kind(value: object) -> object:
    """Values of one kind can be compared. None for a value that is of no use."""
    if is_number(value):
        return float
    if isinstance(value, list):
        return (list, len(value)) if all(map(is_number, value)) else None
    return type(value) if type(value) in (str, bytes) else None


def _clamp(values: list[Any], fhat: int | None) -> tuple[Any, list[Any]]:
    """The median of numbers, or of lists of them, and the values pulled into the trimmed range."""
    if isinstance(values[0], list):
        columns = [_clamp(list(column), fhat) for column in zip(*values, strict=True)]
        rows = [[float(clamped[i]) for _, clamped in columns] for i in range(len(values))]
        return [float(middle) for middle, _ in columns], rows  # Flower's lists hold one type
    ordered, most = sorted(values), (len(values) - 1) // 2
    trim = most if fhat is None else min(fhat, most)
    low, high, a, b = ordered[trim], ordered[-1 - trim], ordered[most], ordered[-1 - most]
    return a if a == b else a / 2 + b / 2, [min(max(value, low), high) for value in values]
