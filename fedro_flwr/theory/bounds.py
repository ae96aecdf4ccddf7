"""The paper's bounds on κ, where A is (f, κ)-robust if for every set S of n - f inputs

‖A(x) - x̄_S‖² ≤ κ · mean over S of ‖x_i - x̄_S‖²    (Definition 1)
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fedro_flwr.aggregators.contract import Chain
from fedro_flwr.aggregators.registry import RULES, STEPS, RuleLike, choose_rule, require_clients
from fedro_flwr.errors import UsageError, whole

_PAPER = {RULES[name]: name for name in ("mean", "cwtm", "cwmed", "gm", "krum")}


@dataclass(frozen=True)
class KappaBounds:
    """Bounds on a rule's least κ. A bound is inf if no κ exists, and None if it is not known."""

    lower: float | None = None
    upper: float | None = None
    lower_source: str | None = None
    upper_source: str | None = None

    @property
    def safe(self) -> bool | None:
        """Whether the rule withstands the f clients. None if that is not known."""
        return None if self.upper is None else self.upper < math.inf


class _Bound(NamedTuple):
    value: float
    source: str


def kappa_bounds(rule: RuleLike, *, n: int, f: int, fhat: int | str | None = None) -> KappaBounds:
    """The tightest known bounds on a rule's κ.

    Args:
        rule: A name, or the result of `make_rule`.
        n: The number of clients.
        f: How many of them are Byzantine.
        fhat: The rule's estimate of f.

    Returns:
        The `lower` and the `upper` bound, each with its source, and whether the rule is `safe`. A
        bound is inf if no κ exists, and None if it is not known.

    Examples:
        >>> bounds = kappa_bounds("krum_nnm", n=16, f=4, fhat=5)
        >>> round(bounds.lower, 2), bounds.lower_source
        (0.71, 'Theorem 2, item 2')
        >>> round(bounds.upper, 2), bounds.upper_source
        (43.64, 'Section 3.3 with Table 1')
        >>> kappa_bounds("cwtm", n=16, f=4, fhat=3).upper
        inf
    """
    n, f = minority(n, f)
    chain, fhat = resolve(rule, fhat, n)
    base = _PAPER.get(type(chain.rule))
    if base is None or not all(isinstance(step, STEPS["nnm"]) for step in chain.pre):
        return KappaBounds()

    mixings = len(chain.pre)
    if witness := _broken_by(base, mixings, f, fhat):
        return KappaBounds(math.inf, math.inf, witness, witness)
    if chain.needs_fhat and f > fhat:
        return KappaBounds()  # Nothing is known of Krum at f = f̂ + 1.
    upper = _upper(base, mixings, n, f, fhat)
    if base == "mean":  # The mean is not robust, so Theorem 2 does not apply to it.
        exact = (0.0, upper.source) if upper.value == 0 else (None, None)
        return KappaBounds(exact[0], upper.value, exact[1], upper.source)
    lower = least_kappa(n, f, fhat if chain.needs_fhat else most_byzantine(n))
    return KappaBounds(lower, upper.value, "Theorem 2, item 2", upper.source)


def least_kappa(n: int, f: int, fhat: int) -> float:
    """Theorem 2: no rule that withstands f̂ clients does better than this against f ≤ f̂."""
    return fhat / (n - f - fhat)


def most_byzantine(n: int) -> int:
    """The largest minority of n, which is what the two medians withstand."""
    return (n - 1) // 2


def minority(n: object, f: object, name: str = "f") -> tuple[int, int]:
    """Check the paper's standing assumption, 0 ≤ f < n/2."""
    n, f = whole("n", n, least=1), whole(name, f)
    if f > most_byzantine(n):
        raise UsageError(
            f"no rule withstands half of the clients: with n={n}, {name} can be 0 to "
            f"{most_byzantine(n)}, not {f}"
        )
    return n, f


def resolve(rule: RuleLike, fhat: object, n: int) -> tuple[Chain, int]:
    """The rule and its f̂, checked for n clients."""
    chain, fhat = choose_rule(rule, fhat)
    require_clients(chain, fhat or 0, n)
    return chain, fhat or 0


def _broken_by(base: str, mixings: int, f: int, fhat: int) -> str | None:
    """The name of the proof that no κ exists, if there is one. `witnesses` has its inputs."""
    if base == "cwtm" and not mixings and f > fhat:
        return "Theorem 1"
    if (base == "mean" and f > 0) or (mixings and f > fhat):
        return "the witness of Theorem 1"
    if base == "krum" and f >= fhat + 2:
        return "the witness against Krum"
    return None


def _upper(base: str, mixings: int, n: int, f: int, fhat: int) -> _Bound:
    """The upper bound for a rule that withstands f clients, behind `mixings` rounds of NNM."""
    if not mixings:
        return _upper_unmixed(base, n, f, fhat)
    at_f, at_fhat = (_upper(base, mixings - 1, n, k, fhat) for k in (f, fhat))
    return min(
        _Bound(12 * fhat * (at_f.value + 1) / (n - f), f"Lemma 1 with {at_f.source}"),
        # The paper states this bound for f = f̂. Item 1 of Theorem 2 extends it to any smaller f.
        _Bound(8 * fhat * (at_fhat.value + 1) / (n - fhat), f"Section 3.3 with {at_fhat.source}"),
    )


def _upper_unmixed(base: str, n: int, f: int, fhat: int) -> _Bound:
    match base:
        case "mean":
            return _Bound(math.inf if f else 0.0, "Definition 1")
        case "krum":
            return _Bound(6 * (n - f) / (n - f - fhat), "Table 1" if f == fhat else "Lemma 2")
        case "cwtm" if f == 0:
            return _Bound(fhat / (n - fhat), "Table 1, f = 0")
        case "cwtm":
            source = "Table 1" if f == fhat else "Table 1 with Theorem 2, item 1"
            return _Bound(6 * fhat * (n - fhat) / (n - 2 * fhat) ** 2, source)
        case "cwmed" if f == 0:
            return _upper_unmixed("cwtm", n, f, most_byzantine(n))
        case "gm" if f == 0:
            return _Bound(1.0, "Table 1, f = 0")
    # This bound holds for both medians.
    return _Bound(4 * (n - f) ** 2 / (n - 2 * f) ** 2, "Table 1")
