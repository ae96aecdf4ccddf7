"""Each attack on vectors small enough to work out by hand, and against its own constraint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fedro_flwr import aggregate
from fedro_flwr.attacks import make_attack
from fedro_flwr.attacks.labels import flipped

HONEST = np.array([[0.0, 0.0], [3.0, -4.0], [6.0, -8.0]])  # mean (3, -4), deviation (3, 4)


def cloud(seed, h=12, d=30):
    return np.random.default_rng(seed).normal(0.3, 1, (h, d))


def squared_distances(a, b):
    return ((a[:, None] - b) ** 2).sum(axis=2)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("sign_flip", {}, [-3, 4]),
        ("ipm", {}, [-6, 8]),
        ("ipm", {"factor": 0.5}, [-1.5, 2]),
        ("alie", {}, [-1.5, -10]),
        ("alie", {"z": -1}, [6, 0]),
        ("alie", {"z": None}, [3 - 3 * 0.4307273, -4 - 4 * 0.4307273]),  # Φ(z) = 2/3
        ("mimic", {"client": 1}, [3, -4]),
        ("mimic", {"client": 5}, [6, -8]),
        ("min_sum", {}, [6, 0]),  # 5 from the mean
        ("min_sum", {"direction": "mean"}, [0, 0]),
        ("min_sum", {"direction": "sign"}, [3 - 5 / 2**0.5, -4 + 5 / 2**0.5]),
        ("min_max", {"direction": "mean"}, [0, 0]),  # 10 from (6, -8)
        ("runaway", {}, [5 * 4 + 7 - 1, 5 * 3 + 7 - 1]),
        ("nan", {}, [np.nan, np.nan]),
    ],
)
def test_by_hand(name, options, expected):
    sent = make_attack(name, **options)(HONEST, f=2, w=np.ones(2), t=7)
    assert_allclose(sent, [expected, expected], atol=1e-6)


def test_silent_sends_nothing():
    assert make_attack("silent")(HONEST, f=2) is None


def test_gaussian_draws_each_model_with_variance_5():
    w = np.full(50_000, 100.0)
    sent = make_attack("gaussian")(np.zeros((3, len(w))), f=2, w=w, rng=np.random.default_rng(0))
    assert_allclose((w + sent).mean(axis=1), 0, atol=0.05)
    assert_allclose(np.cov(w + sent), 5 * np.eye(2), atol=0.1)


def test_mimic_copies_the_row_farthest_along_the_main_axis():
    honest = np.array([[0, 5.5], [-4, 0], [-4, 0], [5, 0], [3, 0], [0, -5.5]])
    assert_array_equal(make_attack("mimic")(honest, f=1), [[5, 0]])


def test_label_flip_reverses_the_classes_and_sends_what_was_trained():
    assert flipped(np.array([0, 3, 9, -100]), classes=10).tolist() == [9, 6, 0, -100]
    assert_array_equal(make_attack("label_flip")(HONEST, f=2, own=HONEST[1:]), HONEST[1:])


@pytest.mark.parametrize("direction", ["std", "mean", "sign"])
@pytest.mark.parametrize(("name", "reduce"), [("min_max", np.max), ("min_sum", np.sum)])
def test_the_closed_forms_meet_their_constraint_exactly(name, reduce, direction):
    honest = cloud(0)
    sent = make_attack(name, direction=direction)(honest, f=1)
    limit = reduce(squared_distances(honest, honest), axis=1).max()
    assert reduce(squared_distances(sent, honest)) == pytest.approx(limit)


def test_runaway_grows_as_theorem_3_says():
    n, f, fhat, w = 7, 3, 2, np.array([-1.0])
    for t in range(20):
        honest = np.tile(-0.5 * w, (n - f, 1))
        sent = make_attack("runaway")(honest, f=f, w=w, t=t)
        w = w + aggregate(np.vstack([honest, sent]), "cwtm", fhat)
        assert w[0] >= t * (f - fhat) / (n - 2 * fhat)


@pytest.mark.parametrize("rule", ["mean", "cwtm", "krum", "krum_nnm", "gm"])
@pytest.mark.parametrize("name", ["alie", "ipm"])
def test_the_search_drags_the_result_as_far_as_the_fixed_form_in_12_calls(name, rule):
    honest, calls = cloud(1), []

    def server(rows):
        calls.append(rows.shape)
        return aggregate(rows, rule, 4)

    tuned = make_attack(f"opt_{name}")(honest, f=4, rule=server)
    assert calls == [(16, 30)] * 12
    fixed = make_attack(name)(honest, f=4)
    push = fixed[0] - honest.mean(axis=0)
    gain = server(np.vstack([honest, tuned])) - server(np.vstack([honest, fixed]))
    assert gain @ push > -1e-12


def test_the_search_finds_the_edge_of_what_a_rule_accepts():
    def within_20(rows):
        return rows[np.abs(rows[:, 0]) <= 20].mean(axis=0)

    sent = make_attack("opt_ipm")(np.ones((3, 1)), f=1, rule=within_20)
    assert -20 <= sent[0, 0] < -19


def test_a_slight_gain_leaves_the_fixed_form_as_it_is():
    def saturating(rows):
        return np.tanh(rows[-1:, 0])

    assert make_attack("opt_ipm")(np.ones((3, 1)), f=1, rule=saturating).tolist() == [[-2]]
