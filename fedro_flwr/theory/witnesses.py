"""Inputs that show a rule at its worst. Each is (n, 1), with the set S in its first n - f rows."""

import numpy as np


def theorem1(n: int, f: int) -> np.ndarray:
    """Equation 16: S is all zeros, so any output but 0 is infinitely wrong."""
    return np.repeat([[0.0], [1.0]], [n - f, f], axis=0)


def theorem2(n: int, fhat: int) -> np.ndarray:
    """Equation 19: a rule that withstands f̂ must ignore the f̂ ones, although they are honest."""
    return theorem1(n, fhat)[::-1].copy()


def against_krum(n: int, f: int) -> np.ndarray:
    """With f ≥ f̂ + 2, every zero counts a one among its nearest, and a row just above 0 wins."""
    x = theorem1(n, f)
    x[n - f : n - f + 1] = 1 / n
    return x
