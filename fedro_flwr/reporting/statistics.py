"""What a few seeds can tell."""

import pandas as pd

LEVEL = 0.95


def margin(values: pd.Series) -> float:
    """Half the width of Student's confidence interval for the mean, or NaN for one value."""
    from scipy.special import stdtrit  # The import is slow, and most reports do without it.

    return float(stdtrit(values.count() - 1, (1 + LEVEL) / 2) * values.sem())


def differ(a: pd.Series, b: pd.Series) -> bool | None:
    """Whether a two-sided paired t-test tells `a` from `b`, or None if they share too few seeds."""
    differences = (a - b).dropna()
    return bool(abs(differences.mean()) > margin(differences)) if len(differences) > 1 else None
