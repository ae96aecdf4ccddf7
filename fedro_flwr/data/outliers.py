"""Numbers that are not measurements: codes such as -999, and slips such as an age of 5650."""

import numpy as np

_FAR = 1e300  # This stands for infinity, which JSON lacks.
NO_FENCES = -_FAR, _FAR

_NINES = [9, *(10**k - less for k in range(2, 10) for less in (1, 2, 3, 0.1, 0.01))]
_TAIL = 0.02  # This share of the values at each end may be outliers without hiding each other.
_REACH = 3  # A fence lies this many widths of the central values beyond them.
_ABSURD = 5  # A value this many times as far from the median as the fence is a slip.
_MANY = 12  # Only among more different values than this can any number be a code.
_HARMLESS = 1.1  # Outliers that raise the deviation by no more than this factor are harmless.


def look_like_codes(values: np.ndarray) -> np.ndarray:
    return ((values < 0) & (values % 1 == 0)) | np.isin(values, _NINES)


def codes(values: np.ndarray) -> list[float]:
    """Find up to three values at each end that are repeated and stand apart from the rest.

    A value that does not look like a code, such as 888, must stand far apart from many values.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    repeated = (counts >= max(2, counts.sum() / 1000)) & (distinct != 0)

    def at_the_start(x: np.ndarray, repeated: np.ndarray, sign: int) -> int:
        for k in range(min(3, len(x) - 2), 0, -1):
            gap, step, width = np.abs([x[k] - x[k - 1], x[k + 1] - x[k], x[-1] - x[k]])
            if (look_like_codes(x[:k]) & (sign * x[:k] > 0)).all():
                is_apart = gap > 3 * step and (gap > width / 2 or x[k - 1] < 0 <= x[k])
            else:
                is_apart = gap > _REACH * width and len(x) > _MANY
            if is_apart and repeated[:k].all():
                return k
        return 0

    low = at_the_start(distinct, repeated, -1)
    high = at_the_start(distinct[low:][::-1], repeated[low:][::-1], 1)
    return [*distinct[:low].tolist(), *distinct[len(distinct) - high :].tolist()]


def fences(values: np.ndarray) -> tuple[float, float]:
    """Return the bounds beyond which a value is an outlier. A long tail moves its bound far out."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < 10:
        return NO_FENCES
    tail = max(2, int(_TAIL * len(values)))
    low, middle, high = values[[tail, len(values) // 2, -1 - tail]].tolist()

    def reach(own: float, other: float) -> float:
        return min(_FAR, _REACH * (high - low) * max(1, own / other)) if other else _FAR

    below, above = reach(middle - low, high - middle), reach(high - middle, middle - low)
    if low == middle < high:  # Most values are the lowest one, so the others set the upper fence.
        return low - below, fences(values[values > middle])[1]
    return low - below, high + above


def slip_limits(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Return the bounds beyond which a value is a slip, unless many rows lie that far out."""
    if (low, high) == NO_FENCES:
        return NO_FENCES
    middle = float(np.nanmedian(values))
    low, high = (middle + _ABSURD * (fence - middle) for fence in (low, high))
    are_many = np.sum((values < low) | (values > high)) >= max(5, len(values) / 200)
    return NO_FENCES if are_many else (low, high)


def wild(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Mark the values beyond the fences, if they are enough to change the scale."""
    beyond = (values < low) | (values > high)
    return beyond & (beyond.any() and np.nanstd(values) > _HARMLESS * np.nanstd(values[~beyond]))
