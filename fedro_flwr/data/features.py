"""From columns to a model's inputs. Scales and categories come from the training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedro_flwr.data import outliers
from fedro_flwr.data.columns.names import in_order

MOST_CATEGORIES = 100  # A column keeps this many values. Rarer values count as gaps.
_FARTHEST = 6  # Inputs are clipped at this many deviations, so that no outlier ruins a step.
NO_VALUE = "has no value that the model can use"


@dataclass(frozen=True)
class Scale:
    """The recipe that gives a column mean 0 and variance 1, with the median in each gap."""

    fences: tuple[float, float]
    limits: tuple[float, float]  # A value beyond these limits is taken for a gap.
    codes: tuple[float, ...]  # The numbers that stand for gaps, such as -999.
    median: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    marked: bool = False  # Whether a second input says where the gaps are.
    usual: tuple[float, float] = (0.0, 0.0)  # The range of the central 96% of the values.

    @staticmethod
    def fit(values: np.ndarray, train: np.ndarray, trusted: bool = False) -> "Scale":
        """Fit the scale without outliers and codes. A `trusted` column has neither."""
        codes = [] if trusted else outliers.codes(values)
        values = np.where(np.isin(values, codes), np.nan, values)[train]
        fences = outliers.NO_FENCES if trusted else outliers.fences(values)
        scale = Scale(fences, outliers.slip_limits(values, *fences), tuple(codes))
        gaps = scale.gaps(values)
        median = 0.0 if gaps.all() else float(np.median(values[~gaps]))
        filled = np.where(gaps, median, values)
        tame = filled[~outliers.wild(filled, *scale.fences)]
        mean, deviation = float(tame.mean()), float(tame.std())
        deviation = deviation if deviation > 1e-12 * abs(mean) else 0.0
        low, high = np.quantile(tame, [0.02, 0.98]).tolist()
        scale = replace(scale, median=median, mean=mean, deviation=deviation)
        return replace(scale, marked=bool(gaps.any()), usual=(low, high))

    def oddity(self, values: np.ndarray, drifts: bool = False) -> str | None:
        """Say why a new column is unlike its training column, or return None. A column that
        `drifts`, as dates do, may have any median.
        """
        known = values[~np.isnan(values) & ~np.isin(values, self.codes)]
        if not len(known):
            return NO_VALUE
        middle = float(np.median(known))
        is_far = abs(middle - self.mean) > (2 + 2 / len(known) ** 0.5) * self.deviation > 0
        if drifts or not is_far or self.usual[0] <= middle <= self.usual[1]:
            return None
        return f"is about {middle:.3g}, and was about {self.median:.3g} in training; check its unit"

    def beyond(self, values: np.ndarray) -> np.ndarray:
        return (values < self.fences[0]) | (values > self.fences[1])

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """Mark NaN, codes and typing errors. Any other outlier may be real, and is only clipped."""
        new_codes = self.beyond(values) & outliers.look_like_codes(values)
        slips = (values < self.limits[0]) | (values > self.limits[1])
        return np.isnan(values) | np.isin(values, self.codes) | new_codes | slips


def scaled(scales: Sequence[Scale], columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the standardised columns, followed by the columns that mark their gaps."""
    numbers, marks = [], []
    for scale, values in zip(scales, columns, strict=True):
        gaps = scale.gaps(values)
        standard = (np.where(gaps, scale.median, values) - scale.mean) / (scale.deviation or np.inf)
        numbers.append(standard.clip(-_FARTHEST, _FARTHEST).astype(np.float32))
        if scale.marked:
            marks.append(gaps)
    return [*numbers, *marks]


def commonest(text: pd.Series, train: np.ndarray) -> tuple[str | None, ...]:
    """Return the values that get an input of their own. A gap counts as the value None."""
    codes, names = in_order(text[train])
    counts = np.bincount(codes + 1)
    kept = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
    return tuple(names[k - 1] if k else None for k in np.sort(kept))


def places(text: pd.Series, values: Sequence[str | None]) -> np.ndarray:
    """Return each cell's index in `values`. An unknown cell gets the index of None, or else -1."""
    known = {value: k for k, value in enumerate(values)}
    found = [known.get(name, known.get(None, -1)) for name in (*text.cat.categories, None)]
    return np.array(found)[text.cat.codes.to_numpy()]
