from fractions import Fraction
from math import comb

import numpy as np
import pytest

from fedro_flwr.theory.sampling import Sampling


def coverage(n, f, sample, rounds, fhat):
    ways = sum(comb(f, k) * comb(n - f, sample - k) for k in range(fhat + 1))
    return Fraction(ways, comb(n, sample)) ** rounds


@pytest.mark.parametrize(
    ("rounds", "confidence"), [(1, "0.5"), (1, "0.75"), (30, "0.99"), (5, "1")]
)
@pytest.mark.parametrize(("n", "f"), [(1, 0), (4, 1), (9, 4), (20, 0), (20, 9), (40, 6)])
def test_against_exact_fractions(n, f, rounds, confidence):
    needed = {}
    for sample in range(1, n + 1):
        chances = [coverage(n, f, sample, rounds, fhat) for fhat in range(sample + 1)]
        needed[sample] = next(k for k, p in enumerate(chances) if p >= Fraction(confidence))
        sampling = Sampling(n, f, sample, rounds, float(confidence))
        assert sampling.fhat == needed[sample]
        assert sampling.coverage(sample // 2) == pytest.approx(float(chances[sample // 2]))
        assert sampling.works == (2 * needed[sample] < sample)
    assert sampling.smallest_sample == min(s for s, fhat in needed.items() if 2 * fhat < s)


def test_against_simulated_draws():
    sampling, runs = Sampling(n=100, f=10, sample=20, rounds=500, confidence=0.99), 4000
    worst = np.random.default_rng(0).hypergeometric(10, 90, 20, size=(runs, 500)).max(axis=1)
    assert (worst <= sampling.fhat - 1).mean() < 0.99 <= (worst <= sampling.fhat).mean()
    for fhat in range(5, 10):
        p = sampling.coverage(fhat)
        assert (worst <= fhat).mean() == pytest.approx(
            p, abs=4 * (p * (1 - p) / runs) ** 0.5 + 1e-3
        )


def test_a_million_clients():
    smallest = Sampling(10**6, 400_000, 10, 1000, 0.999).smallest_sample
    risks = [1 - coverage(10**6, 400_000, s, 1, s // 2) for s in (smallest, smallest - 2)]
    assert float(risks[0]) <= 1 - 0.999**0.001 < float(risks[1])
