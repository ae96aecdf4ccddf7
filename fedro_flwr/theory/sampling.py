"""How many Byzantine clients a round meets, when it draws a sample without replacement."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from fedro_flwr.errors import UsageError, whole
from fedro_flwr.theory.bounds import minority, most_byzantine


@dataclass(frozen=True)
class Sampling:
    """Every round draws `sample` of the n clients afresh. f of the n are Byzantine."""

    n: int
    f: int
    sample: int
    rounds: int
    confidence: float

    def __post_init__(self) -> None:
        minority(self.n, self.f)
        whole("rounds", self.rounds, 1)
        if whole("sample", self.sample, 1) > self.n:
            raise UsageError(f"sample can be 1 to n={self.n}, not {self.sample}")
        if not isinstance(self.confidence, int | float) or not 0 < self.confidence <= 1:
            raise UsageError(f"confidence must be above 0 and at most 1, not {self.confidence!r}")

    def coverage(self, fhat: int) -> float:
        """The probability that no round draws more than f̂ Byzantine clients."""
        return (1 - self._risk(fhat, self.sample)) ** self.rounds

    @property
    def fhat(self) -> int:
        """The smallest f̂ whose coverage reaches the confidence. It may be too large to use."""
        return self._fhat(self.sample)

    @property
    def smallest_sample(self) -> int:
        """The smallest sample whose f̂ is a minority of it. A sample of 2f + 1 always works."""

        # An even sample allows no larger f̂ than the odd one below it, and among the odd ones
        # the larger is the safer.
        def works(fhat: int) -> bool:
            return self._fhat(2 * fhat + 1) <= fhat

        return 2 * bisect_left(range(self.f), True, key=works) + 1

    @property
    def works(self) -> bool:
        return self.fhat <= most_byzantine(self.sample)

    def _fhat(self, sample: int) -> int:
        allowed = -math.expm1(math.log(self.confidence) / self.rounds)  # The risk for each round.
        if not allowed:  # Certainty also rules out the risks that are too small for a float.
            return min(self.f, sample)
        allowed *= 1 + 1e-12  # This margin lets an exact tie pass despite rounding.
        candidates = range(min(self.f, sample))
        return bisect_left(candidates, True, key=lambda k: self._risk(k, sample) <= allowed)

    def _risk(self, fhat: int, sample: int) -> float:
        """The probability that one round draws more than f̂ Byzantine clients."""
        from scipy.stats import hypergeom  # SciPy takes a second to load, so it is imported late.

        return float(hypergeom.sf(fhat, self.n, self.f, sample))
