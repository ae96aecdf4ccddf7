"""What a few seeds can tell."""

import pandas as pd
from scipy.special import stdtrit

LEVEL = 0.95


def margin(values: pd.Series) -> float:
    """Half the width of Student's confidence interval for their mean. NaN for a single value."""
    return float(stdtrit(values.count() - 1, (1 + LEVEL) / 2) * values.sem())


def differ(a: pd.Series, b: pd.Series) -> bool | None:
    """The two-sided paired t-test, over the seeds that both have. None if those are too few."""
    differences = (a - b).dropna()
    return bool(abs(differences.mean()) > margin(differences)) if len(differences) > 1 else None
