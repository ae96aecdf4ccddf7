"""Numbers that are no measurements: codes for a gap, such as -999, and slips, such as age 5650."""

import numpy as np

_FAR = 1e300  # JSON has no infinity
NO_FENCES = -_FAR, _FAR

_NINES = [9, *(10**k - less for k in range(2, 10) for less in (1, 2, 3, 0.1, 0.01))]
_TAIL = 0.02  # of the values at each end, which may be wild without hiding each other
_REACH = 3  # in widths of the rest
_HARMLESS = 1.1  # times the deviation


def look_like_codes(values: np.ndarray) -> np.ndarray:
    return ((values < 0) & (values % 1 == 0)) | np.isin(values, _NINES)


def codes(values: np.ndarray) -> list[float]:
    """Up to three at each end that look like codes, are repeated, and stand apart from the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    suspect = look_like_codes(distinct) & (counts >= max(2, counts.sum() / 1000))

    def at_the_start(x: np.ndarray, suspect: np.ndarray) -> int:
        for k in range(min(3, len(x) - 2), 0, -1):
            gap, step, width = np.abs([x[k] - x[k - 1], x[k + 1] - x[k], x[-1] - x[k]])
            only_negatives = x[k - 1] < 0 <= x[k]
            if suspect[:k].all() and gap > 3 * step and (gap > width / 2 or only_negatives):
                return k
        return 0

    low = at_the_start(distinct, suspect & (distinct < 0))
    high = at_the_start(distinct[low:][::-1], (suspect & (distinct > 0))[low:][::-1])
    return [*distinct[:low].tolist(), *distinct[len(distinct) - high :].tolist()]


def fences(values: np.ndarray) -> tuple[float, float]:
    """Beyond these, a value is wild. A long tail, as of costs, moves its fence far out."""
    values = np.sort(values[~np.isnan(values)])
    if len(values) < 10:
        return NO_FENCES
    tail = max(2, int(_TAIL * len(values)))
    low, middle, high = values[[tail, len(values) // 2, -1 - tail]].tolist()

    def reach(own: float, other: float) -> float:
        return min(_FAR, _REACH * (high - low) * max(1, own / other)) if other else _FAR

    return low - reach(middle - low, high - middle), high + reach(high - middle, middle - low)


def wild(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """The values beyond the fences, if they are enough to change the scale."""
    beyond = (values < low) | (values > high)
    return beyond & (beyond.any() and np.nanstd(values) > _HARMLESS * np.nanstd(values[~beyond]))
