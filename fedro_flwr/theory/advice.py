"""Which f̂ and which rule to use, by what can be proved of each."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fedro_flwr.aggregators.contract import Chain
from fedro_flwr.aggregators.registry import make_rule
from fedro_flwr.errors import UsageError
from fedro_flwr.theory.bounds import (
    KappaBounds,
    kappa_bounds,
    least_kappa,
    minority,
    most_byzantine,
)
from fedro_flwr.theory.sampling import Sampling

RULES = ("cwtm", "cwtm_nnm", "krum", "krum_nnm", "cwmed", "gm")


@dataclass(frozen=True)
class Advice:
    """What `advise` returns, for rounds of `n` clients of whom a number in `f` is Byzantine."""

    n: int
    f: range
    rules: tuple[str, ...]
    # The sampling that was asked for. If it cannot work, `n` is the smallest sample that can.
    sampling: Sampling | None = None

    @property
    def fhat(self) -> int:
        """The largest f. A smaller f̂ promises nothing, and a larger one only raises the floor."""
        return self.f[-1]

    @property
    def rule(self) -> str:
        """The rule with the least proven κ at the advised f̂."""
        uppers = {rule: self.bounds(rule, self.fhat).upper for rule in self.rules}
        proven = {rule: k for rule, k in uppers.items() if k is not None and k < math.inf}
        if not proven:
            raise UsageError(
                f"the paper proves none of {', '.join(self.rules)} robust to f={self.fhat}; "
                f"choose from: {', '.join(RULES)}"
            )
        return min(proven, key=proven.__getitem__)

    @property
    def code(self) -> str:
        """The Python expression that builds the advised strategy."""
        arguments = f'"{self.rule}", fhat={self.fhat}'
        if self.sampling:
            total = self.sampling.n
            # Flower rounds fraction_fit times the clients down, and min_fit_clients restores n.
            arguments += (
                f", fraction_fit={math.floor(self.n / total * 1e6) / 1e6:g}, "
                f"min_fit_clients={self.n}, min_available_clients={total}"
            )
        return f"FedRo({arguments})"

    def bounds(self, rule: str, fhat: int, f: int | None = None) -> KappaBounds:
        """The bounds on a rule's κ against `f` Byzantine clients, by default the largest f."""
        if self.n < make_rule(rule).min_clients(fhat):
            return KappaBounds()
        return kappa_bounds(rule, n=self.n, f=self.f[-1] if f is None else f, fhat=fhat)

    def floor(self, fhat: int, f: int | None = None) -> float:
        """Theorem 4's floor on the squared gradient, in units of G². It is inf if f̂ < f."""
        f = self.f[-1] if f is None else f
        minority(self.n, f)
        minority(self.n, fhat, "fhat")
        return least_kappa(self.n, f, fhat) if fhat >= f else math.inf

    def relative_floor(self, fhat: int, f: int | None = None) -> float:
        """The floor at `fhat`, divided by the floor at f̂ = f. The divisor is 0 if f = 0."""
        f = self.f[-1] if f is None else f
        floor, best = self.floor(fhat, f), self.floor(f, f)
        return 1.0 if fhat == f else floor / best if best else math.inf

    @property
    def fhats(self) -> range:
        return range(most_byzantine(self.n) + 1)

    def some_fhats(self, most: int) -> list[int]:
        """About `most` evenly spaced values of f̂, and the values next to both ends of `f`."""
        every = self.fhats
        near = (f + step for f in (self.f[0], self.f[-1]) for step in (-1, 0, 1))
        spaced = every[:: -(-len(every) // most)]
        return sorted({*spaced, every[-1], *(fhat for fhat in near if fhat in every)})


def advise(
    *,
    n: int,
    f: int | Iterable[int],
    sample: int | None = None,
    rounds: int | None = None,
    confidence: float | None = None,
    rules: str | Sequence[str] = RULES,
) -> Advice:
    """Choose f̂ and a rule.

    Args:
        n: The number of clients.
        f: How many of them are Byzantine: a number or a range.
        sample: How many clients each round draws, if not all.
        rounds: With `sample`, how many rounds there are.
        confidence: With `sample`, the chance that f̂ covers the Byzantine clients of every round.
            The default is 0.99.
        rules: The rules to choose from.

    Returns:
        The advice, with its `fhat`, its `rule`, and the `code` that makes that strategy. If no f̂
        below half the sample will do, it is for the smallest sample that works, which is its `n`.

    Examples:
        >>> advise(n=100, f=range(5, 11)).code
        'FedRo("cwtm", fhat=10)'
        >>> advice = advise(n=100, f=10, sample=20, rounds=500)
        >>> advice.n, advice.fhat
        (20, 8)
    """
    if isinstance(f, range):  # Only the ends matter, and the range may be very long.
        f = [*f[:1], *f[-1:]]
    counts = [minority(n, count)[1] for count in (f if isinstance(f, Iterable) else [f])]
    if not counts:
        raise UsageError("the range of f is empty")
    names = tuple(
        dict.fromkeys(_named(r).name for r in ([rules] if isinstance(rules, str) else rules))
    )
    if sample is None:
        if rounds is not None or confidence is not None:
            raise UsageError("rounds and confidence matter only with sample, the clients per round")
        return Advice(int(n), range(min(counts), max(counts) + 1), names)

    if rounds is None:
        raise UsageError("sample needs rounds: the more rounds, the worse the worst draw")
    asked = Sampling(n, max(counts), sample, rounds, 0.99 if confidence is None else confidence)
    used = asked if asked.works else replace(asked, sample=asked.smallest_sample)
    return Advice(used.sample, range(used.fhat, used.fhat + 1), names, asked)


def _named(rule: object) -> Chain:
    if not isinstance(rule, str):
        raise UsageError(f"rules must be names, not {rule!r}")
    return make_rule(rule)
