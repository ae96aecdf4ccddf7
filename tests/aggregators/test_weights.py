"""Rules with weights, against plain definitions and the bounds in docs/weights.md."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.weights import capped
from fedro_flwr.theory import kappa_bounds
from tests.aggregators.definitions import norm
from tests.aggregators.table import DEFENCES, TABLE, cloud

pytestmark = pytest.mark.filterwarnings("error")
any_weights = st.lists(st.floats(1, 1e6) | st.sampled_from([1.0, 1e12]), min_size=3, max_size=12)


def weighted(name, x, weights, fhat, source=array_source):
    context = Context(fhat, generator(0, "rule"), loss=lambda model: -float(model[0]))
    return make_rule(name)(Rows.of(source(x), weights=weights), context)[0]


def nearest(x, row, count):
    return norm(x - row).argsort()[:count]


def trimmed(x, p, drop):
    """A value's part is the fraction of its equals that lie in the middle."""
    x = x.round(12)
    middle = np.sort(x, axis=0)[drop : len(x) - drop]
    part = (x[:, None] == middle).sum(axis=1) / (x[:, None] == x).sum(axis=1)
    return np.average(x, 0, part * p[:, None])


def mixed(x, p, fhat):
    return np.array([np.average(x[k], 0, p[k]) for k in (nearest(x, r, len(x) - fhat) for r in x)])


def by_score(x, fhat):
    return np.argsort([np.square(x[nearest(x, row, len(x) - fhat)] - row).sum() for row in x])


def multi_krum(x, p, fhat):
    best = by_score(x, fhat)[: len(x) - fhat]
    return np.average(x[best], 0, p[best])


def gm(x, p, fhat):
    z = x.mean(axis=0)
    for _ in range(5000):
        z = np.average(x, 0, p / np.maximum(norm(x - z), 1e-300))
    return z


def centered_clipping(x, p, fhat, v=0):
    for _ in range(3):
        away = norm(x - v)
        v = v + np.average((x - v) * np.minimum(1, np.sort(away)[-fhat - 1] / away)[:, None], 0, p)
    return v


def caf(x, p, fhat):
    c, found = p.copy(), []
    while c.sum() > p.sum() - 2 * np.sort(p)[-fhat:].sum():
        mean = np.average(x, 0, c)
        variances, axes = np.linalg.eigh(np.cov(x.T, aweights=c, bias=True))
        found.append((variances[-1], mean))
        along = ((x - mean) @ axes[:, -1]) ** 2
        c = np.where(c > 0, c * (1 - along / along[c > 0].max()), 0)
    return min(found, key=lambda pair: pair[0])[1]


DEFINITIONS = {
    "mean": lambda x, p, fhat: np.average(x, 0, p),
    "cwtm": trimmed,
    "cwmed": lambda x, p, fhat: trimmed(x, p, (len(x) - 1) // 2),
    "krum": lambda x, p, fhat: x[by_score(x, fhat)[0]],
    "cwtm_nnm": lambda x, p, fhat: trimmed(mixed(x, p, fhat), p, fhat),
    "mean_nnm": lambda x, p, fhat: np.average(mixed(x, p, fhat), 0, p),
    **{each.__name__: each for each in (multi_krum, gm, centered_clipping, caf)},
}


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("source", [array_source, lambda x: TensorSource(torch.from_numpy(x))])
def test_the_definition_holds(name, source):
    for seed in range(3):
        x, p = cloud(12, 21, seed, np.float64), np.random.default_rng(seed).uniform(1, 5, 12)
        assert_allclose(
            weighted(name, x, p, 2, source).model, DEFINITIONS[name](x, p, 2), atol=1e-7
        )


def test_values_that_tie_at_the_edge_split_its_place():
    x, p = np.float32([[0], [0], [3], [9]]), [1, 3, 2, 100]
    assert weighted("cwtm", x, p, 1).model == pytest.approx(3 * 2 / (1 / 2 + 3 / 2 + 2))


def test_on_a_line_the_geometric_median_is_the_weighted_median():
    x = np.arange(5.0)[:, None] * [1, 2]
    assert_allclose(weighted("gm", x, [1, 1, 1, 2, 2], 0).model, x[3])
    assert_allclose(weighted("gm", x, [1, 1, 1, 1, 2], 0).model, (x[2] + x[3]) / 2)


def test_bulyan_and_buckets_average_what_they_keep_by_weight():
    x, p = cloud(7, 1, dtype=np.float64), np.arange(1.0, 8)
    result = weighted("bulyan", x, p, 1)
    assert_allclose(result.model, np.average(x, 0, p * result.shares))
    assert_allclose(weighted("mean_bucketing", x[:6], p[:6], 0).model, np.average(x[:6], 0, p[:6]))


@pytest.mark.parametrize("name", [*TABLE, *DEFENCES, "trust"])
def test_equal_weights_change_no_bit_and_order_changes_none_with_any(name):
    x, order = cloud(13, 5), np.random.default_rng(0).permutation(13)
    x[1], p = x[0], np.arange(1, 14)
    assert (
        weighted(name, x, [0.3] * 13, 2).model.tobytes()
        == weighted(name, x, None, 2).model.tobytes()
    )
    first, second = weighted(name, x, p, 2), weighted(name, x[order], p[order], 2)
    assert first.model.tobytes() == second.model.tobytes()
    assert_allclose(first.shares[order], second.shares)


@settings(max_examples=200)
@given(any_weights, st.integers(0, 5))
def test_the_cap_is_the_highest_ceiling_that_holds(weights, fhat):
    def share(p):
        return np.sort(p)[len(p) - fhat :].sum() / p.sum()

    p = np.array(weights)
    fhat = min(fhat, (len(p) - 1) // 2)
    limit, lowered = (fhat / len(p) + 0.5) / 2, capped(p, fhat)
    assert_allclose(lowered, np.minimum(p, lowered.max()))
    assert share(lowered) <= limit * (1 + 1e-9)
    assert (lowered == p).all() or share(lowered) == pytest.approx(limit)


@settings(max_examples=100)
@given(any_weights, st.integers(0, 2**32), st.sampled_from([0.3, 1, 3, 1e6]))
def test_the_weighted_bounds_hold(weights, seed, far):
    n, rng = len(weights), np.random.default_rng(seed)
    f, x = rng.integers(1, (n + 1) // 2), rng.normal(size=(n, 2)) * rng.uniform(0, 2, (n, 1))
    x[:f], h = far * rng.normal(size=2), n - f
    for name in ("cwtm", "cwmed", "cwtm_nnm", "krum", "gm"):
        p = capped(np.array(weights), f) if name == "gm" else np.array(weights)
        mean, least, theirs = (
            np.average(x[f:], 0, p[f:]),
            p[f:].min() / p[f:].sum(),
            p[:f].sum() / p.sum(),
        )
        kappa = {"cwtm": 1 / least, "cwmed": 1 / least, "cwtm_nnm": 9 * h / least}.get(name)
        if name == "gm":
            kappa = 4 * (1 - theirs) ** 2 / (1 - 2 * theirs) ** 2
        kappa = kappa or (kappa_bounds(name, n=n, f=f, fhat=f).upper ** 0.5 + 1) ** 2 / (h * least)
        error = np.square(weighted(name, x, p, f).model - mean).sum()
        assert error <= kappa * np.average(np.square(x[f:] - mean).sum(1), 0, p[f:]) * (1 + 1e-6)
