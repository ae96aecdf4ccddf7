"""The published defences against backdoors, against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from fedro_flwr import aggregate
from fedro_flwr._util import trees
from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import layers
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.engine.cpu import ArraySource, array_source
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.rules.flame import majority_cluster
from fedro_flwr.errors import UsageError
from tests.aggregators import definitions
from tests.aggregators.table import DEFENCES, cloud

pytestmark = pytest.mark.filterwarnings("error")
every_defence = pytest.mark.parametrize("name", DEFENCES)


def on_host(models, w, ends=()):
    return ArraySource([np.split(x, ends) for x in models], np.split(w, ends), w.dtype)


def as_on_a_gpu(models, w, ends=()):
    return TensorSource(torch.from_numpy(models), torch.from_numpy(w))


both_sources = pytest.mark.parametrize("source", [on_host, as_on_a_gpu])


def quiet(name, pre=()):
    return make_rule(name, pre, **{"noise": 0} if name == "flame" else {})


def played(rule, models, w, source=on_host, ends=(), p=None, fhat=2):
    context = Context(fhat, generator(0, "rule"), layers=layers(np.split(w, ends)))
    result, _ = make_rule(rule)(Rows.of(source(models, w, ends), weights=p), context)
    return np.asarray(result.model), result.shares


def expected(name, x, w, ends=(), p=None, fhat=2):
    spans = {"layers": [each.span for each in layers(np.split(w, ends))]} if name == "lasa" else {}
    w = w.astype(float)
    return w + getattr(definitions, name)(x.astype(float), fhat, w, p, **spans)


@every_defence
@both_sources
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1), ("f4", 1e-25), ("f4", 1e36), ("f8", 1e-290), ("f8", 1e300)]
)
def test_the_definition_holds_at_any_scale(name, source, dtype, scale):
    for n in (1, 2, 3, 4, 9, 16):
        w, *x = (scale * cloud(n + 1, 203, seed=n, dtype=float)).astype(dtype)
        models, ends = w + np.array(x), (60, 61, 61, 150)
        p = np.random.default_rng(n).uniform(1, 3, n) if n % 2 else None
        found, _ = played(quiet(name), models, w, source, ends, p)
        assert_allclose(found, expected(name, models - w, w, ends, p), 0, 3e-6 * scale)


@every_defence
def test_the_definition_holds_across_tiles_and_threads(name):
    w, *x = cloud(8, 700_001)
    models, ends = w + np.float32(0.01) * np.array(x), (5, 300_000)
    found, _ = played(quiet(name), models, w, ends=ends)
    assert_allclose(found, expected(name, models - w, w, ends), 0, 2e-6)


@every_defence
@both_sources
def test_the_definition_holds_with_ties_zeros_colluders_and_far_attackers(name, source):
    for seed in range(8):
        w, *x = cloud(14, 50, seed)
        x = np.array(x).round(seed % 2) * (np.arange(50) % 5 < 1 + seed % 4)
        x[0], x[1], x[2] = 0, x[3], x[2] * 10 ** (5 * seed + 0.0)
        found, _ = played(quiet(name), w + x, w, source, (20,))
        assert_allclose(found, expected(name, (w + x) - w, w, (20,)), 1e-6, 2e-6)


@every_defence
@pytest.mark.parametrize("step", ["nnm", "clip"])
def test_the_definition_holds_behind_a_step(name, step):
    w, *x = cloud(12, 90, dtype=float)
    mixed = getattr(definitions, step)(np.array(x), 4)
    found, _ = played(quiet(name, step), w + x, w, fhat=4)
    assert_allclose(found, expected(name, mixed, w, fhat=4), 0, 1e-7)


@every_defence
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=60, deadline=None)
@given(data=st.data())
def test_no_finite_values_give_a_result_that_is_not_finite(name, dtype, data):
    limits = np.finfo(dtype)
    edges = st.sampled_from([limits.max, limits.min, limits.smallest_subnormal, 0, 1])
    anything = hnp.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    n, d = data.draw(st.integers(1, 5)), data.draw(st.integers(1, 5))
    models = data.draw(hnp.arrays(dtype, (n, d), elements=edges | anything))
    w = data.draw(hnp.arrays(dtype, d, elements=st.sampled_from([0, 1, -(2.0**100)])))
    model, shares = played(name, models, w)
    assert np.isfinite(model).all() and (shares >= 0).all() and shares.sum() < 1 + 1e-6


@every_defence
def test_equal_updates_come_back_except_that_foolsgold_takes_them_for_sybils(name):
    w, row = cloud(2, 9)
    for model in (row, w):
        found, _ = played(quiet(name), np.tile(model, (7, 1)), w)
        assert_allclose(found, w if name == "foolsgold" else model, 0, 1e-6)


@pytest.mark.parametrize("name", ["flame", "foolsgold", "alignins", "lasa"])
def test_a_rejected_client_has_a_share_of_exactly_zero(name):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=4000), rng.normal(0, 0.01, (12, 4000))
    x[:2] = 0.1 * abs(w) * (w > 0) + x[:2] / 10
    model, shares = played(quiet(name), w + x, w)
    assert not shares[:2].any() and (shares[2:] > 0).sum() >= 7
    assert_allclose(model, w + shares @ x, 0, 1e-4 if name == "lasa" else 1e-12)


def test_a_share_under_lasa_counts_each_layer_by_its_size():
    x = np.tile([1.0, -1.0], (5, 50))
    x[0, :20] = 1
    _, shares = played("lasa", x, np.zeros(100), ends=(20,))
    assert_allclose(shares, [0.8 / 5, *[0.8 / 5 + 0.2 / 4] * 4])


def test_alignins_stands_still_if_it_keeps_nobody():
    clouds = (cloud(5, 20, seed, dtype=float) for seed in range(1000))
    w, x = next((c[0], c[1:]) for c in clouds if not definitions.alignins(c[1:], 0, c[0]).any())
    model, shares = played("alignins", w + x, w)
    assert_array_equal(model, w)
    assert not shares.any()


def test_rlr_negates_where_the_signs_sum_to_fhat_or_less():
    x = np.array([[1.0, 1, 1, -1], [1, 1, 1, -1], [1, 1, 1, -1], [1, 1, 0, -1], [1, -1, -1, 0]])
    assert_allclose(aggregate(x, "rlr", 2), [1, 0.6, -0.4, -0.8])


def test_flames_cluster_is_that_of_hdbscan():
    rng = np.random.default_rng(0)
    for trial in range(300):
        n = rng.integers(2, 25)
        points = rng.normal(size=(n, 2)) + 4 * rng.integers(0, 1 + trial % 3, (n, 1))
        points = points.round() if trial % 2 else points  # Whole numbers give ties and copies.
        distances = np.abs(points[:, None] - points).sum(axis=2)
        assert_array_equal(majority_cluster(distances), definitions.hdbscan(distances))


def test_flame_tells_angles_apart_that_float32_cannot():
    w, *x = cloud(10, 300)
    models = w + np.float32(1e-4) * np.array(x)
    found, _ = played(quiet("flame"), models, w)
    assert_allclose(found, expected("flame", models.astype(float) - w, w), 0, 3e-7)


def test_flames_noise_is_gaussian_and_follows_the_seed():
    x = cloud(5, 3 * 2**16)
    deviation = 0.001 * np.median(np.linalg.norm(x, axis=1))
    first, again, other = (aggregate(x, "flame", seed=seed) for seed in (1, 1, 2))
    noises = (np.array([first, other]) - aggregate(x, quiet("flame"))).reshape(6, -1) / deviation
    assert_array_equal(first, again)
    assert_allclose(noises @ noises.T / 2**16, np.eye(6), atol=0.02)
    assert np.mean(noises**4) == pytest.approx(3, abs=0.05)


def test_foolsgolds_sums_follow_the_ids_through_absence_and_storage():
    rule, rng, states = make_rule("foolsgold"), np.random.default_rng(0), None
    leanings, sums = cloud(3, 40)[[0, 0, 1, 1, 2, 2, 2, 1]] / 2, np.zeros((8, 40))
    for _ in range(10):
        present = rng.permutation(8)[:5]
        x = (leanings[present] + rng.normal(size=(5, 40))).astype(np.float32)
        before = trees.copy(states)
        result, after = rule(
            Rows.of(array_source(x), [*map(str, present)]), Context(0, rng), states
        )
        assert_equal(states, before)
        assert_allclose(result.model, definitions.foolsgold(x, 0, earlier=sums[present]), 0, 1e-5)
        sums[present] += x
        states = trees.load(trees.save(after))
        rule.rule.check_state(states[-1], 40)


def test_foolsgold_forgets_the_longest_absent_when_their_memory_is_full():
    rule, states = make_rule("foolsgold", absent_gb=3.5 * 400e-9), None
    for ids in ("ab", "cd", "ae", "fg"):
        _, states = rule(Rows.of(array_source(cloud(2, 100)), ids), Context(0, None), states)
    assert states[-1]["ids"] == [*"fgaec"] and len(states[-1]["sums"]) == 5
    assert all(each.flags.owndata for each in states[-1]["sums"][2:])


def test_foolsgolds_sums_stay_finite_and_must_fit_the_model():
    rule, states, x = make_rule("foolsgold"), None, cloud(4, 37)
    x[0] = np.sign(x[0]) * np.finfo(np.float32).max
    for _ in range(3):
        _, states = rule(Rows.of(array_source(x)), Context(0, None), states)
    assert_allclose(states[-1]["sums"], [x[0], *3 * x[1:]], 1e-6)
    with pytest.raises(ValueError, match="size 37"):
        rule(Rows.of(array_source(cloud(4, 50))), Context(0, None), states)


@pytest.mark.parametrize(
    ("rule", "option"), [("flame", {"noise": -1}), ("foolsgold", {"absent_gb": "all"})]
)
def test_a_bad_option_is_named(rule, option):
    with pytest.raises(UsageError, match=f"{min(option)} must be"):
        make_rule(rule, **option)
