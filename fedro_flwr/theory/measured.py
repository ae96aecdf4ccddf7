"""The κ that one input and one output show (Definition 1)."""

import math
from typing import Any

import numpy as np

from fedro_flwr._util.trees import as_array
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.geometry import embed
from fedro_flwr.errors import UsageError
from fedro_flwr.theory.bounds import minority
from fedro_flwr.theory.subsets import can_enumerate, suspects

_ULPS = 8  # How many rounding units the mean of identical rows may lie from those rows.


class Kappa(float):
    """A measured κ. Unless `exact`, not every subset was tried and the true one may be larger."""

    exact: bool
    subset: tuple[int, ...]  # The set of rows with the worst ratio.

    def __repr__(self) -> str:
        return float.__repr__(self) + ("" if self.exact else " (a lower estimate)")


def empirical_kappa(x: Any, output: Any, *, f: int) -> Kappa:
    """Measure κ for one input: the worst ‖output - x̄_S‖² over the variance of S.

    S is any set of n - f rows, and x̄_S is their mean. 0/0 counts as 0, and any other error over 0
    as inf.

    Args:
        x: The (n, d) input, as an array or a tensor. Rows that hold NaN or an infinity count among
            the f.
        output: What a rule has made of it.
        f: How many rows may be Byzantine.

    Returns:
        A float, whose `subset` holds the worst rows. It is `exact` if every subset was tried, as
        they are up to n = 24. Otherwise it comes from a search, and may be too low.

    Examples:
        >>> kappa = empirical_kappa([[0], [0], [0], [1], [1]], [0], f=1)
        >>> kappa, kappa.subset, kappa.exact
        (1.0, (1, 2, 3, 4), True)
    """
    x, output = real_array(x, "x"), real_array(output, "output")
    if x.ndim != 2 or not x.size or output.shape != x.shape[1:]:
        raise UsageError(
            f"x must have shape (n, d) and output (d,), not {x.shape} and {output.shape}"
        )
    n, f = minority(len(x), f)
    finite = np.flatnonzero(np.isfinite(x).all(axis=1))
    if len(finite) < n - f:
        raise UsageError(f"{n - len(finite)} rows hold NaN or infinity: more than f={f} allows")

    subsets, exact = [finite[: n - f]], True
    if np.isfinite(output).all():
        # The distances say which subset is worst. The ratio then comes from the rows themselves.
        points = embed(ArraySource([[x[i]] for i in finite], [output], np.dtype(float))).points
        subsets = [finite[rows] for rows in suspects(points[:-1], points[-1], n - f)]
        exact = can_enumerate(len(finite), n - f)
    ratios = [error_ratio(x[subset], output) for subset in subsets]
    kappa = Kappa(max(ratios))
    kappa.subset = tuple(sorted(subsets[ratios.index(kappa)].tolist()))
    kappa.exact = exact or kappa == math.inf
    return kappa


def error_ratio(honest: np.ndarray, output: np.ndarray) -> float:
    """Definition 1's ratio for one set of finite rows."""
    if not np.isfinite(output).all():
        return math.inf
    if (honest == honest[0]).all():
        with np.errstate(over="ignore"):
            error = np.abs(output.astype(float) - honest[0])
        tolerance = _ULPS * np.finfo(output.dtype).eps * np.abs(honest[0])
        return 0.0 if (error <= tolerance).all() else math.inf

    rows = np.vstack([honest, output], dtype=float)
    if _peak(rows) > 1e307:
        rows /= 2  # Halving keeps the differences finite.
    rows -= rows[0].copy()
    # A power of two changes no digit, so small whole numbers give a correctly rounded ratio.
    with np.errstate(over="ignore"):
        np.ldexp(rows, -math.frexp(_peak(rows[:-1]))[1], out=rows)
        m, total = len(honest), rows[:-1].sum(axis=0)
        error = np.square(m * rows[-1] - total).sum()
        return float(error / (m * np.square(rows[:-1]).sum() - np.square(total).sum()))


def real_array(x: Any, name: str) -> np.ndarray:
    """A floating-point array from an array, a tensor or a list of them."""
    try:
        x = np.array([*map(as_array, x)]) if isinstance(x, list | tuple) else as_array(x)
    except ValueError as error:
        raise UsageError(f"the rows of {name} differ in length") from error
    if x.dtype.kind not in "biuf":
        raise UsageError(f"{name} must hold real numbers, not {x.dtype}")
    return x if x.dtype.kind == "f" else x.astype(float)


def _peak(x: np.ndarray) -> float:
    return float(max(x.max(), -x.min()))
