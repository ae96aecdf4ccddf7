"""What a few seeds can tell."""

from math import floor, hypot, log10

import pandas as pd

LEVEL = 0.95
PLUS_MINUS = {"std": "their standard deviation", "ci": f"its {LEVEL:.0%} confidence interval"}


def margin(values: pd.Series) -> float:
    """Half the width of Student's confidence interval for the mean, or NaN for one value."""
    return _quantile(values.count()) * float(values.sem())


def plus_minus(values: pd.Series, kind: str, percent: bool) -> str:
    """The text after a mean, with as many decimals as the mean has. One value has no such text."""
    if values.count() < 2:
        return ""
    amount, size = margin(values) if kind == "ci" else values.std(), abs(values.mean())
    if percent:
        return f"± {amount:.2f}"
    if 1e-3 <= size < 1e4:
        return f"± {round(amount, 3 - floor(log10(size))):g}"
    return f"± {amount:.2g}"


def differ(a: pd.Series, b: pd.Series) -> bool:
    """Whether a two-sided paired t-test confirms the difference between the means of `a` and `b`.

    It needs two seeds that both have.
    """
    if len(gaps := (a - b).dropna()) < 2 or gaps.mean() * (a.mean() - b.mean()) <= 0:
        return False
    error = gaps.sem()
    if error <= 1e-5 * abs(gaps.mean()):
        # An accuracy moves in steps, so equal gaps arise by chance and do not rule out noise.
        error = hypot(a.sem(), b.sem())
    return bool(abs(gaps.mean()) > _quantile(len(gaps)) * error)


def _quantile(seeds: int) -> float:
    from scipy.special import stdtrit  # The import is slow, and most reports do without it.

    return float(stdtrit(seeds - 1, (1 + LEVEL) / 2))
