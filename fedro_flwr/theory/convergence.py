"""Where training ends up: Theorems 3, 4 and 5.

Each honest loss is L-smooth, their gradients have a variance of at most G², and their mean is
μ-PŁ where μ appears. Training takes T rounds of H full-gradient steps. The gap is ℓ_H(w) - ℓ*.
"""

import math
from numbers import Real

from fedro_flwr.errors import UsageError, positive, whole
from fedro_flwr.theory.bounds import least_kappa, minority


def runaway_floor(t: int, *, n: int, f: int, fhat: int) -> float:
    """Theorem 3: with f̂ < f, its attackers push CWTM's iterate w_t at least this far."""
    minority(n, f)
    if whole("fhat", fhat) >= f:
        raise UsageError(f"Theorem 3 needs fhat < f, not fhat={fhat} and f={f}")
    return (whole("t", t, least=1) - 1) * (f - fhat) / (n - 2 * fhat)


def gradient_floor(*, n: int, f: int, fhat: int, G: float) -> float:
    """Theorem 4, (11): the squared gradient that no rule robust to f̂ can promise to beat."""
    minority(n, fhat, "fhat")
    if whole("f", f) > fhat:
        raise UsageError(f"Theorem 4 needs f ≤ fhat, not f={f} and fhat={fhat}")
    return least_kappa(n, f, fhat) * G**2


def gap_floor(*, n: int, f: int, fhat: int, G: float, mu: float) -> float:
    """Theorem 4, (12): the gap that no rule robust to f̂ can promise to beat."""
    return gradient_floor(n=n, f=f, fhat=fhat, G=G) / (2 * positive("mu", mu))


def step_size(kappa: float | None, L: float, H: int, T: int, beta: float | None = None) -> float:
    """Theorem 5's constant step size for bound (14), or with `beta` for bound (15).

    >>> round(step_size(kappa=6.0, L=1.0, H=1, T=1000), 6)
    0.002083
    """
    exponent = 1 / 3 if beta is None else 1 - _beta(beta)
    return 1 / (
        _c_prime(kappa) * positive("L", L) * whole("H", H, 1) * whole("T", T, 1) ** exponent
    )


def gradient_ceiling(kappa: float, L: float, H: int, T: int, *, G: float, gap: float) -> float:
    """Theorem 5, (14): bounds the mean squared gradient of w_0 to w_{T-1}. `gap` is w_0's."""
    start = 16 * _c_prime(kappa) * positive("L", L) * whole("H", H, 1) * gap
    return (start + G**2) / whole("T", T, 1) ** (2 / 3) + 90 * kappa * G**2


def gap_ceiling(
    kappa: float, L: float, T: int, beta: float, *, G: float, mu: float, gap: float
) -> float:
    """Theorem 5, (15): bounds the gap of w_T. `gap` is w_0's."""
    mu, L, T = positive("mu", mu), positive("L", L), whole("T", T, 1)
    decay = math.exp(-mu * T ** _beta(beta) / (8 * _c_prime(kappa) * L))
    return decay * gap + G**2 / (2 * mu * T ** (2 - 2 * beta)) + 45 * kappa * G**2 / mu


def _c_prime(kappa: float | None) -> float:
    """The constant c' of Theorem 5."""
    if kappa is None or not 0 <= kappa < math.inf:
        raise UsageError(
            f"Theorem 5 needs a finite bound on κ, and here it is {kappa or 'unknown'}: "
            "use one of the paper's robust rules, with fhat ≥ f"
        )
    return max(4 * math.sqrt(2), math.sqrt(384 * kappa))


def _beta(beta: float) -> float:
    if not isinstance(beta, Real) or not 0 < beta < 1:
        raise UsageError(f"beta must lie strictly between 0 and 1, not {beta!r}")
    return beta
