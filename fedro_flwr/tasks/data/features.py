"""From columns to a model's inputs. All that is fitted sees the training rows alone."""

import numpy as np
import pandas as pd

from fedro_flwr.tasks.data.columns import Column, categories

MOST_CATEGORIES = 100  # of a column. The rarer ones are told apart from these, not from each other
_FARTHEST = 6  # deviations from the mean, so that one slip of the pen cannot ruin a step


def standardised(numbers: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and variance 1, with the median in each gap. Each column that has gaps in
    training gets another, at the end, which marks them.
    """
    gaps = np.isnan(numbers)
    if gaps.any():
        medians = pd.DataFrame(numbers[train]).median().fillna(0).to_numpy()
        numbers = np.where(gaps, medians, numbers)
    mean, deviation = numbers[train].mean(axis=0), numbers[train].std(axis=0)
    scaled = (numbers - mean) / np.where(deviation > 1e-12 * abs(mean), deviation, np.inf)
    marks = gaps[:, gaps[train].any(axis=0)]
    return np.hstack([scaled.clip(-_FARTHEST, _FARTHEST), marks], dtype=np.float32)


def one_hot(column: Column, train: np.ndarray) -> np.ndarray:
    """A gap is a category like any other. One that training has not seen is all zeros."""
    codes = categories(column.values)[0] + 1
    counts = np.bincount(codes[train])
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
    return codes[:, None] == np.sort(commonest)


def why_useless(column: Column, train: np.ndarray) -> str | None:
    values = column.values[train]
    if values.isna().all():
        return "empty"
    if (distinct := values.nunique(dropna=False)) == 1:
        return "constant"
    if column.kind == "category" and distinct > max(20, len(values) / 2):
        return "text that differs in most rows"
    return None
