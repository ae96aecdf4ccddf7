"""What the rules that look at single coordinates share. They work on the host."""

from collections.abc import Callable

import numpy as np

from fedro_flwr._util.trees import as_array
from fedro_flwr.aggregators.engine.source import Vector, like, saturated
from fedro_flwr.aggregators.engine.threads import spread
from fedro_flwr.aggregators.rows import Rows

_SORTED_VALUES = 2**20  # So many values fit in a cache. At least two updates are sorted at once.


def cutoffs(rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each update's `count`-th largest absolute value, and a unit in which no square overflows."""
    at_once = min(rows.n, max(2, _SORTED_VALUES // rows.d))
    sizes = np.empty((at_once, rows.d), rows.dtype)

    def fill(span: slice, tile: np.ndarray) -> None:
        np.abs(tile, out=sizes[: len(tile), span])

    def ends(row: np.ndarray) -> tuple[float, float]:
        # Floats that are not negative sort as their bits do, and integers are twice as quick.
        row.view(f"i{row.itemsize}").partition(-count)
        return row[-count], max(float(row[-count:].max()), 1e-300)

    found = []
    for first in range(0, rows.n, at_once):
        rows.scan(fill, only=slice(first, first + at_once))
        found += spread(ends, [*sizes[: rows.n - first]])
    least, units = zip(*found, strict=True)
    return np.array(least), np.array(units)


def lengths_from(squares: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Lengths in one common unit, from squared lengths that are each in a row's own unit."""
    return np.sqrt(squares) * (units / max(1, units.max() / 1e290))


def near_median(scores: np.ndarray, deviations: float) -> np.ndarray:
    """Which scores lie within so many standard deviations of the median, along the last axis."""
    scores = scores / np.abs(scores).max(axis=-1, keepdims=True, initial=1e-300)
    offsets = scores - np.median(scores, axis=-1, keepdims=True)
    # Two scores lie exactly one deviation from their median, and rounding must not reject them.
    return abs(offsets) <= deviations * offsets.std(axis=-1, keepdims=True) + 1e-12


def moved(rows: Rows, update: Callable[[slice, np.ndarray], np.ndarray]) -> Vector:
    """The model w plus an update, which is made from the rows' updates one tile at a time."""
    w, model = as_array(rows.w), np.empty(rows.d, rows.dtype)

    @np.errstate(over="ignore")
    def fill(span: slice, tile: np.ndarray) -> None:
        model[span] = saturated(w[span] + update(span, tile), model.dtype)

    rows.scan(fill)
    return like(rows.w, model)
