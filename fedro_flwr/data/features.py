"""From columns to a model's inputs. Scales and categories come from the training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedro_flwr.data import outliers
from fedro_flwr.data.columns.names import in_order

MOST_CATEGORIES = 100  # of a column. The rarer ones count as gaps
_FARTHEST = 6  # deviations from the mean, so that one extreme value cannot ruin a step
NO_VALUE = "has no value that the model can use"


@dataclass(frozen=True)
class Scale:
    """Gives numbers mean 0 and variance 1, with the median in each gap."""

    fences: tuple[float, float]
    limits: tuple[float, float]  # beyond which a value is taken for a gap
    codes: tuple[float, ...]  # that stand for gaps
    median: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    marked: bool = False  # whether a second input says where the gaps are
    usual: tuple[float, float] = (0.0, 0.0)  # All but 2% of the values at each end lie in here.

    @staticmethod
    def fit(values: np.ndarray, train: np.ndarray, trusted: bool = False) -> "Scale":
        """Wild values have no say in the scale. `trusted` ones are neither wild nor codes."""
        codes = [] if trusted else outliers.codes(values)
        values = np.where(np.isin(values, codes), np.nan, values)[train]
        fences = outliers.NO_FENCES if trusted else outliers.fences(values)
        scale = Scale(fences, outliers.limits_of_belief(values, *fences), tuple(codes))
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
        """Why a new column as a whole is unlike training's. One that `drifts`, as dates do, may be
        anywhere.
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
        """Any other wild value may be real, so it keeps its side, and is only cut off."""
        new_codes = self.beyond(values) & outliers.look_like_codes(values)
        slips = (values < self.limits[0]) | (values > self.limits[1])
        return np.isnan(values) | np.isin(values, self.codes) | new_codes | slips


def scaled(scales: Sequence[Scale], columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The numbers, and then the marks of their gaps."""
    numbers, marks = [], []
    for scale, values in zip(scales, columns, strict=True):
        gaps = scale.gaps(values)
        standard = (np.where(gaps, scale.median, values) - scale.mean) / (scale.deviation or np.inf)
        numbers.append(standard.clip(-_FARTHEST, _FARTHEST).astype(np.float32))
        if scale.marked:
            marks.append(gaps)
    return [*numbers, *marks]


def commonest(text: pd.Series, train: np.ndarray) -> tuple[str | None, ...]:
    """The values that get an input of their own. A gap is None, and a value like any other."""
    codes, names = in_order(text[train])
    counts = np.bincount(codes + 1)
    kept = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
    return tuple(names[k - 1] if k else None for k in np.sort(kept))


def places(text: pd.Series, values: Sequence[str | None]) -> np.ndarray:
    """Each cell's place among `values`. Any other counts as a gap, which is -1 if it has none."""
    known = {value: k for k, value in enumerate(values)}
    found = [known.get(name, known.get(None, -1)) for name in (*text.cat.categories, None)]
    return np.array(found)[text.cat.codes.to_numpy()]
