"""How many Byzantine clients a round meets, when it draws a sample without replacement."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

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
        tails = _log_tails(self.n, self.f, self.sample)
        return (-math.expm1(tails[min(fhat, len(tails) - 1)])) ** self.rounds

    @property
    def fhat(self) -> int:
        """The smallest f̂ whose coverage reaches the confidence. It may be too large to use."""
        return self._fhat(self.sample)

    @property
    def smallest_sample(self) -> int:
        """The smallest sample whose f̂ is a minority of it. One of 2f + 1 always is."""

        # An even sample allows no larger f̂ than the odd one below it, and among the odd ones
        # the larger is the safer.
        def works(fhat: int) -> bool:
            return self._fhat(2 * fhat + 1) <= fhat

        enough = 1  # found by doubling, since trying a sample takes memory in proportion to it
        while enough < self.f and not works(enough):
            enough *= 2
        return 2 * bisect_left(range(min(enough, self.f)), True, key=works) + 1

    @property
    def works(self) -> bool:
        return self.fhat <= most_byzantine(self.sample)

    def _fhat(self, sample: int) -> int:
        risk = -math.expm1(math.log(self.confidence) / self.rounds)  # that one round may take
        limit = math.log(risk) + 1e-12 if risk else -math.inf  # so that an exact tie passes
        return int((_log_tails(self.n, self.f, sample) <= limit).argmax())


def _log_tails(n: int, f: int, sample: int) -> np.ndarray:
    """log P(more than k Byzantine) for k = 0 to min(f, sample): the hypergeometric tail."""
    fewest = max(0, sample - (n - f))
    k = np.arange(fewest, min(f, sample), dtype=float)
    growth = (f - k) * (sample - k) / ((k + 1) * (n - f - sample + k + 1))  # P(k + 1) / P(k)
    at_least = np.logaddexp.accumulate(np.r_[0, np.log(growth).cumsum()][::-1])[::-1]
    return np.r_[np.zeros(fewest), at_least[1:] - at_least[0], -np.inf]
