import math

import numpy as np
import pytest

from fedro_flwr import aggregate
from fedro_flwr.errors import UsageError
from fedro_flwr.theory import audit, empirical_kappa, kappa_bounds


def trimmed_mean(x, fhat):
    x.sort(axis=0)  # in place, as some libraries do
    return x[fhat : len(x) - fhat].mean(axis=0)


class TrimmedMean:
    def __init__(self, f):
        self.f = f

    def __call__(self, vectors):
        return trimmed_mean(vectors, self.f)


@pytest.mark.parametrize("rule", ["cwtm", "krum", "krum_nnm", "cwtm_nnm", "cwmed"])
@pytest.mark.parametrize(("f", "fhat"), [(0, 2), (2, 3)])
def test_the_worst_input_lies_within_the_bounds_and_can_be_replayed(rule, f, fhat):
    found, bounds = audit(rule, 9, f, fhat, trials=150), kappa_bounds(rule, n=9, f=f, fhat=fhat)
    assert bounds.lower <= found.kappa <= bounds.upper * (1 + 1e-6)
    assert np.array_equal(aggregate(found.x, rule, fhat), found.output)
    assert empirical_kappa(found.x, found.output, f=f) == pytest.approx(found.kappa)
    assert empirical_kappa(found.x[list(found.subset)], found.output, f=0) == found.kappa


@pytest.mark.parametrize(
    ("rule", "fhat"), [("mean", None), ("cwtm", 3), ("krum", 2), ("gm_nnm", 3)]
)
def test_finds_that_a_rule_is_broken(rule, fhat):
    assert audit(rule, 16, 4, fhat).kappa == math.inf


def test_gets_well_beyond_the_witnesses():
    assert audit("krum", 9, 2, 2, trials=0).kappa == 4 / 3  # five zeros outvote four ones
    assert audit("krum", 9, 2, 2, trials=300).kappa > 1.8


def test_a_seed_fixes_the_result():
    first, again, other = (audit("krum", 7, 2, 2, trials=50, seed=s).x for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "rule",
    [
        trimmed_mean,
        TrimmedMean(3),
        lambda x, k, /: trimmed_mean(x, k),
        lambda x, *, fhat=0: trimmed_mean(x, fhat),
        lambda x, axis=0: np.sort(x, axis)[3:-3].mean(axis).tolist(),
    ],
)
def test_takes_any_callable(rule):
    assert audit(rule, 9, 1, 3, trials=20).kappa == pytest.approx(3 / 5)
    assert audit(rule, 9, 4, 3, trials=20).kappa == math.inf


def test_an_output_that_is_not_finite_is_infinitely_wrong():
    assert audit(lambda x: np.full(3, np.nan), 5, 1).kappa == math.inf


def test_bad_rules():
    with pytest.raises(UsageError, match=r"shape \(3,\), not \(\)"):
        audit(np.median, 5, 1)
    with pytest.raises(UsageError, match="needs fhat"):
        audit(trimmed_mean, 5, 1)
    with pytest.raises(UsageError, match="a rule is a name or a function"):
        audit(None, 5, 1, 1)
