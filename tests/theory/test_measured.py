import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedro_flwr.errors import UsageError
from fedro_flwr.theory import empirical_kappa, subsets, witnesses


def ratio(rows, output):
    """Definition 1 for one subset, in exact arithmetic."""
    rows, output = (np.vectorize(Fraction, [object])(np.array(a, float)) for a in (rows, output))
    mean = rows.sum(axis=0) / len(rows)
    error, variance = ((output - mean) ** 2).sum(), ((rows - mean) ** 2).sum() / len(rows)
    return float(error / variance) if variance else math.inf if error else 0.0


def definition(x, output, f):
    return max(ratio(x[list(S)], output) for S in combinations(range(len(x)), len(x) - f))


@given(st.data(), st.integers(1, 7), st.integers(1, 3))
def test_matches_the_definition(data, n, d):
    x = data.draw(arrays(np.int64, (n + 1, d), elements=st.integers(-3, 3)))
    f = data.draw(st.integers(0, (n - 1) // 2))
    kappa = empirical_kappa(x[:-1], x[-1], f=f)
    assert kappa == pytest.approx(definition(x[:-1], x[-1], f), rel=1e-12, abs=0)
    assert kappa == ratio(x[list(kappa.subset)], x[-1])
    assert kappa.exact
    assert len(kappa.subset) == n - f


@pytest.mark.parametrize(
    ("offset", "spread", "outlier"),
    [(1e4, 1e-8, 1), (0, 1, 1e30), (0, 1, 1.7e308), (0, 1e-200, 1e80), (0, 1e250, 1)],
)
def test_is_precise_at_any_scale(offset, spread, outlier):
    rng = np.random.default_rng(0)
    x = offset + spread * rng.normal(size=(7, 3))
    x[[1, 4]] = outlier * rng.uniform(0.9, 1, size=(2, 3))
    for output in (np.median(x, axis=0), x[0] + 9 * spread):
        assert empirical_kappa(x, output, f=2) == pytest.approx(definition(x, output, 2), rel=1e-9)


def test_zero_over_zero_is_zero_and_more_is_infinite():
    x = np.full((5, 2), 0.1)
    assert empirical_kappa(x, x[0], f=2) == 0
    assert empirical_kappa(x, x[0] + 1e-14, f=2) == math.inf
    assert empirical_kappa(witnesses.theorem1(5, 2), [1e-300], f=2) == math.inf
    assert empirical_kappa([[0.0], [-0.0], [0.0]], [0], f=0) == 0


def test_the_rounded_mean_of_identical_rows_counts_as_exact():
    x = np.full((3, 1), 0.1)
    assert x.mean() != 0.1
    assert empirical_kappa(x, x.mean(axis=0), f=1) == 0


def test_16_rows_of_a_real_model_are_exact():
    rng = np.random.default_rng(0)
    small = rng.normal(size=(17, 1))
    x = (small * rng.choice([-1, 1], size=200_000)).astype(np.float32)
    S = np.array(list(combinations(small[:16, 0].astype(np.float32).astype(float), 9)))
    kappa = empirical_kappa(x[:16], x[16], f=7)
    assert kappa == pytest.approx(((S.mean(axis=1) - small[16]) ** 2 / S.var(axis=1)).max(), 1e-5)
    assert kappa.exact


def test_the_search_says_that_it_is_one_and_finds_the_witness():
    x = np.random.default_rng(0).permutation(witnesses.theorem2(100, 30))
    kappa = empirical_kappa(x, [0], f=20)
    assert (kappa, kappa.exact) == (30 / 50, False)
    assert f"{kappa}" == "0.6 (a lower estimate)"
    assert empirical_kappa(x, [0.5], f=30) == math.inf


def test_the_search_comes_close_from_below(monkeypatch):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(16, d)) for d in (1, 2, 5, 50) for _ in range(5)]
    exact = [empirical_kappa(x, np.median(x, axis=0), f=5) for x in inputs]
    monkeypatch.setattr(subsets, "_MOST_WORK", 0)
    found = [empirical_kappa(x, np.median(x, axis=0), f=5) for x in inputs]
    assert not any(kappa.exact for kappa in found)
    assert all(0.8 * a <= b <= a * (1 + 1e-12) for a, b in zip(exact, found, strict=True))


def test_what_is_not_finite():
    x = np.array([[np.nan], [0], [0], [1], [1]])
    assert empirical_kappa(x, [0], f=1).subset == (1, 2, 3, 4)
    assert empirical_kappa(x, [np.nan], f=1) == math.inf
    with pytest.raises(UsageError, match="more than f=0"):
        empirical_kappa(x, [0], f=0)


def test_takes_tensors_and_changes_nothing():
    import torch

    x = torch.tensor([[0.0], [0], [0], [1], [1]], requires_grad=True)
    assert empirical_kappa(x, x[0], f=1) == empirical_kappa(list(x.bfloat16()), x[0], f=1) == 1
    assert x.tolist() == [[0], [0], [0], [1], [1]]


@pytest.mark.parametrize(
    ("x", "output", "f", "message"),
    [
        ([1, 2, 3], [1], 0, r"shape \(n, d\)"),
        ([[1], [2]], [1, 2], 0, r"shape \(n, d\)"),
        ([[1], [2, 3]], [1], 0, "differ in length"),
        ([[1j]], [1], 0, "real numbers"),
        ([[1], [2]], [1], 1, "f can be 0 to 0"),
    ],
)
def test_bad_arguments(x, output, f, message):
    with pytest.raises(UsageError, match=message):
        empirical_kappa(x, output, f=f)
