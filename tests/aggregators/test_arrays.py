"""`aggregate` and `make_rule` as a user calls them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Context, applicable_fhat
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import UsageError
from tests.aggregators import definitions
from tests.aggregators.table import TABLE, cloud

X = cloud(11, 20, dtype=np.float64)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_come_back_as_tensors(dtype):
    x = torch.from_numpy(X).to(dtype).requires_grad_()
    expected = torch.from_numpy(definitions.cwtm(x.detach().double().numpy(), 2)).to(dtype)
    torch.testing.assert_close(aggregate(x, "cwtm", 2), expected)
    torch.testing.assert_close(aggregate(list(x), "cwtm", 2), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", TABLE)
def test_tensors_on_a_gpu_stay_there(name):
    x = torch.from_numpy(X).float()
    torch.testing.assert_close(aggregate(x.cuda(), name, 2), aggregate(x, name, 2).cuda())


def test_any_layout_in_memory():
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)
    views = [X[::-1], X.repeat(2, 1)[:, ::2], np.hstack([X, X])[:, :20], frozen, unaligned]
    for x in (*views, np.asfortranarray(X), X.astype(">f8"), X.tolist(), list(X)):
        assert_array_equal(aggregate(x, "cwtm_nnm", 2), aggregate(X, "cwtm_nnm", 2))
    assert_array_equal(aggregate(np.broadcast_to(X[0], X.shape), "gm"), X[0])


def test_integers_give_float64():
    assert aggregate(np.array([[1], [2]]), "mean").tolist() == [1.5]
    assert aggregate(torch.tensor([[True], [False]]), "cwmed").dtype == torch.float64


def test_steps_apply_from_left_to_right_and_take_their_options():
    rule = make_rule("Krum-NNM", pre=["bucketing", "clip"], max_norm=4, bucket_size=1)
    assert rule.name == "krum_nnm_clip_bucketing"
    expected = definitions.krum(definitions.nnm(definitions.clip(X, 2, max_norm=4), 2), 2)
    assert_allclose(aggregate(X, rule, 2), expected)
    assert make_rule("cwtm", pre=["arc", "nnm"]) == make_rule("cwtm_nnm_arc")
    assert make_rule(make_rule("cwtm_nnm"), pre="arc") == make_rule("cwtm_nnm_arc")


def test_the_seed_draws_the_buckets():
    results = [aggregate(X, "cwmed_bucketing", seed=seed).tobytes() for seed in (0, 1, 0)]
    assert results[0] == results[2] != results[1]


def test_centered_clipping_starts_from_its_last_update():
    rule, state, v = make_rule("centered_clipping", tau=0.5, iterations=2), None, 0
    context = Context(2, np.random.default_rng(0))
    for x in (X, X + 1, -X):
        result, state = rule(Rows.of(array_source(x)), context, state)
        v = definitions.centered_clipping(x, 2, v, tau=0.5, iterations=2)
        assert_allclose(result.model, v)


def test_a_function_of_the_users_own_gets_a_copy_behind_any_steps():
    def midrange(updates, fhat):
        updates.sort(axis=0)
        return (updates[fhat] + updates[-fhat - 1]) / 2

    x = X.copy()
    assert_allclose(aggregate(x, midrange, 2), midrange(X.copy(), 2))
    rule = make_rule(midrange, pre=["nnm"])
    assert_allclose(aggregate(x, rule, 2), midrange(definitions.nnm(X, 2), 2))
    assert rule.name == "midrange_nnm"
    assert_array_equal(x, X)


def test_a_function_takes_options_by_keyword():
    def shrunk(updates, fhat, by=1):
        return updates.mean(axis=0) / by

    assert_allclose(aggregate(X, make_rule(shrunk, by=4), 0), X.mean(axis=0) / 4)
    with pytest.raises(UsageError, match="did you mean 'by'"):
        make_rule(shrunk, bye=4)


@pytest.mark.parametrize(
    ("usable", "lost", "expected"), [(15, 1, 7), (14, 2, 5), (14, 0, None), (8, 8, None)]
)
def test_lost_rows_lower_fhat_only_when_they_must(usable, lost, expected):
    assert applicable_fhat(make_rule("cwtm").min_clients, 7, usable, lost) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aggregate(X, "krun", 1), "did you mean 'krum'"),
        (lambda: aggregate(X, "krum"), "krum needs fhat"),
        (lambda: aggregate(X, "krum", -1), "fhat must be a whole number"),
        (lambda: aggregate(X, "krum", 1.5), "fhat must be a whole number"),
        (lambda: aggregate(X, "krum", 6), "at least 13 clients; with 11, fhat can be 0 to 5"),
        (lambda: aggregate(X, None, 1), "a name or a function"),
        (lambda: aggregate(X[0], "mean"), r"shape \(n, d\)"),
        (lambda: aggregate([], "mean"), r"shape \(n, d\)"),
        (lambda: aggregate([[1, 2], [3]], "mean"), "rows of x differ"),
        (lambda: aggregate([torch.ones(2), torch.ones(1)], "mean"), "rows of x differ"),
        (lambda: aggregate(X * 1j, "mean"), "real numbers"),
        (lambda: aggregate([["a"]], "mean"), "real numbers"),
        (lambda: aggregate(X, lambda x, fhat: x, 1), r"must return an array of shape \(20,\)"),
        (lambda: make_rule("krum", pre=["nmm"]), "did you mean 'nnm'"),
        (lambda: make_rule("krum", tau=1), "unknown option of krum"),
        (lambda: make_rule("centered_clipping", tau=0), "tau must be"),
        (lambda: make_rule("mean_bucketing", bucket_size=0), "bucket_size must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()
