"""Against ByzFL, wherever its definition is ours."""

from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.peers import load
from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.attacks import make_attack
from tests.aggregators.table import cloud

pytestmark = pytest.mark.skipif(not find_spec("byzfl"), reason="pip install --no-deps byzfl")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mean", lambda b: [b.Average()]),
        ("cwtm", lambda b: [b.TrMean(4)]),
        ("cwmed", lambda b: [b.Median()]),
        ("gm", lambda b: [b.GeometricMedian(nu=1e-12, T=200)]),
        ("krum", lambda b: [b.Krum(4)]),
        ("multi_krum", lambda b: [b.MultiKrum(4)]),
        (make_rule("centered_clipping", tau=2.0), lambda b: [b.CenteredClipping(L=3, tau=2.0)]),
        ("meamed", lambda b: [b.Meamed(4)]),
        ("krum_nnm", lambda b: [b.NNM(4), b.Krum(4)]),
        ("cwtm_clip", lambda b: [b.Clipping(2.0), b.TrMean(4)]),
        ("cwtm_nnm_arc", lambda b: [b.ARC(4), b.NNM(4), b.TrMean(4)]),
    ],
)
def test_rules(ours, theirs):
    for seed in range(5):
        x = cloud(16, 30, seed, np.float64)
        expected = x.copy()
        for stage in theirs(load("byzfl.aggregators")):
            expected = stage(expected)
        assert_allclose(aggregate(x, ours, 4), expected, atol=1e-8)


def test_the_rules_that_try_subsets():
    """ByzFL settles ties by the order of the rows, and only estimates each eigenvalue."""
    theirs = load("byzfl.aggregators")
    for seed in range(5):
        x = np.array(sorted(cloud(10, 30, seed, np.float64), key=np.ndarray.tobytes))
        assert_allclose(aggregate(x, "mda", 3), theirs.MDA(3)(x), atol=1e-8)
        x[[1, 4, 8]] += 1000 * cloud(3, 30, seed + 10)
        assert_allclose(aggregate(x, "smea", 3), theirs.SMEA(3)(x), atol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (make_attack("sign_flip"), "SignFlipping"),
        (make_attack("ipm"), "InnerProductManipulation"),
        (make_attack("alie"), "ALittleIsEnough"),
        (make_attack("mimic", client=0), "Mimic"),
    ],
)
def test_attacks_on_updates_are_theirs_on_gradients(ours, theirs):
    gradients = cloud(12, 30, dtype=np.float64)
    expected = getattr(load("byzfl.attacks"), theirs)()(gradients)
    assert_allclose(ours(-gradients, f=1)[0], -expected)
