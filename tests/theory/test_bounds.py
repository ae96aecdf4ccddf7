import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.errors import UsageError
from fedro_flwr.theory import empirical_kappa, kappa_bounds, witnesses

TAKE_FHAT = ["cwtm", "krum", "cwtm_nnm", "krum_nnm", "cwmed_nnm", "gm_nnm"]
ROBUST = [*TAKE_FHAT, "cwmed", "gm"]


def measured(x, rule, f, fhat):
    return empirical_kappa(x, aggregate(x, rule, fhat), f=f)


@pytest.mark.parametrize(
    ("rule", "f", "fhat", "lower", "upper", "source"),
    [
        ("gm", 4, 4, 7 / 5, 9, "Table 1"),
        ("cwmed", 4, 0, 7 / 5, 9, "Table 1"),
        ("cwtm", 4, 4, 4 / 8, 4.5, "Table 1"),
        ("krum", 4, 4, 4 / 8, 9, "Table 1"),
        ("gm", 0, None, 7 / 9, 1, "Table 1, f = 0"),
        ("cwmed", 0, 2, 7 / 9, 7 / 9, "Table 1, f = 0"),
        ("cwtm", 0, 4, 4 / 12, 4 / 12, "Table 1, f = 0"),
        ("cwtm", 2, 4, 4 / 10, 4.5, "Table 1 with Theorem 2, item 1"),
        ("krum", 4, 5, 5 / 7, 72 / 7, "Lemma 2"),
        ("krum_nnm", 4, 5, 5 / 7, 480 / 11, "Section 3.3 with Table 1"),
        ("krum_nnm", 4, 7, 7 / 5, 107.8, "Lemma 1 with Lemma 2"),
        ("cwtm_nnm", 0, 4, 4 / 12, 4, "Lemma 1 with Table 1, f = 0"),
        ("gm_nnm", 4, 4, 4 / 8, 80 / 3, "Section 3.3 with Table 1"),
        ("mean", 0, None, 0, 0, "Definition 1"),
        ("mean_nnm", 0, 4, None, 3, "Lemma 1 with Definition 1"),
    ],
)
def test_bounds_at_16_clients(rule, f, fhat, lower, upper, source):
    bounds = kappa_bounds(rule, n=16, f=f, fhat=fhat)
    assert (bounds.lower, bounds.upper) == pytest.approx((lower, upper))
    assert bounds.upper_source == source
    assert (bounds.lower_source is None) == (lower is None)
    assert bounds.safe is True


def test_bounds_are_ordered_and_never_looser_than_item_3():
    for n in range(1, 24):
        for fhat in range((n + 1) // 2):
            for f in range(fhat + 1):
                found = {rule: kappa_bounds(rule, n=n, f=f, fhat=fhat) for rule in ROBUST}
                assert all(0 <= b.lower <= b.upper < math.inf for b in found.values())
                assert found["krum_nnm"].upper <= 84 * fhat / (n - f - fhat)


@pytest.mark.parametrize("rule", ROBUST)
@pytest.mark.parametrize(("n", "f", "fhat"), [(16, 4, 5), (16, 0, 7), (7, 3, 3), (9, 1, 2)])
def test_the_witness_of_theorem_2_gives_exactly_the_lower_bound(rule, n, f, fhat):
    fhat = fhat if rule in TAKE_FHAT else (n - 1) // 2
    kappa = measured(witnesses.theorem2(n, fhat), rule, f, fhat)
    assert kappa == float(Fraction(fhat, n - f - fhat))
    assert kappa == kappa_bounds(rule, n=n, f=f, fhat=fhat).lower


@pytest.mark.parametrize("rule", [*TAKE_FHAT, "mean", "mean_nnm"])
def test_every_infinite_bound_has_its_witness(rule):
    witness = witnesses.against_krum if rule == "krum" else witnesses.theorem1
    for n in (3, 8, 13):
        for f in range((n + 1) // 2):
            for fhat in range((n + 1) // 2):
                bounds = kappa_bounds(rule, n=n, f=f, fhat=fhat)
                broken = measured(witness(n, f), rule, f, fhat) == math.inf
                assert broken == (bounds.lower == bounds.upper == math.inf), (n, f, fhat)
                assert broken == (bounds.safe is False)


def test_theorem_1_is_credited_for_cwtm_alone():
    assert kappa_bounds("cwtm", n=16, f=4, fhat=3).upper_source == "Theorem 1"
    assert "witness" in kappa_bounds("krum_nnm", n=16, f=4, fhat=3).upper_source


def test_krum_breaks_two_clients_late():
    x = np.array([0] * 12 + [0.01, 1, 1, 1])[:, None]
    assert measured(x, "krum", 4, 2) == kappa_bounds("krum", n=16, f=4, fhat=2).upper == math.inf
    late = kappa_bounds("krum", n=16, f=4, fhat=3)
    assert (late.lower, late.upper, late.safe) == (None, None, None)


def test_the_lower_bound_does_not_bind_a_rule_that_is_not_robust():
    assert measured(witnesses.theorem2(16, 4), "mean_nnm", 0, 4) < 4 / 12


@pytest.mark.parametrize(
    "rule", [*sorted(RULES.keys() - {"mean", "trust", *ROBUST}), "cwtm_arc", "krum_nnm_arc"]
)
def test_rules_outside_the_paper_are_unknown(rule):
    bounds = kappa_bounds(rule, n=16, f=2, fhat=2)
    assert (bounds.lower, bounds.upper, bounds.lower_source, bounds.upper_source) == (None,) * 4


def test_a_rule_is_known_by_what_it_does_and_not_by_its_name():
    def cwtm(x, fhat):
        return x[0]

    assert kappa_bounds(cwtm, n=16, f=4, fhat=4).upper is None
    built = kappa_bounds(make_rule("Krum", pre=["nnm"]), n=16, f=4, fhat=5)
    assert built == kappa_bounds("krum_nnm", n=16, f=4, fhat=5)


@pytest.mark.parametrize(
    ("rule", "n", "f", "fhat", "message"),
    [
        ("cwtm", 16, 8, 4, "f can be 0 to 7"),
        ("cwtm", 16, 4, 8, "fhat can be 0 to 7"),
        ("cwtm", 16, -1, 4, "f must be a whole number"),
        ("cwtm", 16.5, 4, 4, "n must be a whole number"),
        ("cwtm", 16, 4, None, "needs fhat"),
        ("cwtn", 16, 4, 4, "did you mean 'cwtm'"),
    ],
)
def test_bad_arguments(rule, n, f, fhat, message):
    with pytest.raises(UsageError, match=message):
        kappa_bounds(rule, n=n, f=f, fhat=fhat)


@st.composite
def cases(draw):
    n = draw(st.integers(1, 9))
    fhat = draw(st.integers(0, (n - 1) // 2))
    values = st.integers(-2, 2) | st.integers(-(10**4), 10**4)  # ties, and outliers
    x = draw(arrays(np.int64, (n, draw(st.integers(1, 3))), elements=values)) / 7
    return x, draw(st.integers(0, fhat)), fhat


@pytest.mark.parametrize("rule", [*ROBUST, "mean_nnm"])
@settings(max_examples=60)
@given(cases())
def test_no_input_exceeds_the_upper_bound(rule, case):
    x, f, fhat = case
    upper = kappa_bounds(rule, n=len(x), f=f, fhat=fhat).upper
    assert measured(x, rule, f, fhat) <= upper + 1e-6
