"""The rules that go by more than the rows, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.errors import UsageError
from tests.aggregators.table import cloud, outcome


@pytest.mark.parametrize("seed", range(5))
def test_fltrust(seed):
    own, *x = cloud(10, 6, seed, np.float64) - 0.4
    x = np.array(x) * np.array([0.01, 0.1, 1, 1, 2, 5, 30, 1e3, 1e6])[:, None]
    units = x / np.linalg.norm(x, axis=1, keepdims=True)
    trust = (units @ own).clip(0)
    expected = np.linalg.norm(own) * trust @ units / trust.sum()
    assert_allclose(outcome("fltrust", x, 0, server_model=own).model, expected, atol=1e-6)


def test_fltrust_stands_still_if_it_trusts_nobody():
    x = np.vstack([-np.abs(cloud(4, 6)), np.zeros((1, 6), np.float32)])
    assert not outcome("fltrust", x, 0, server_model=np.ones(6, np.float32)).model.any()


@pytest.mark.parametrize("tiny", [1e-5, 1e-9, 1e-20])
def test_fltrust_never_exceeds_the_servers_own_length(tiny):
    x = cloud(7, 6, dtype=np.float64)
    x[:3] *= tiny
    assert np.linalg.norm(outcome("fltrust", x, 0, server_model=np.eye(6)[0]).model) <= 1 + 1e-6


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-2, 1, 9, 30], -0.5),  # the third would raise the loss
        ([1, 2, -3.5], 1),  # it stops at the first rise, though the third would help
        ([1, -1.5, 0.25, 0.25], 0.25),  # the earliest of a tie
    ],
)
def test_fedgreed(values, expected):
    x = np.array(values, float)[:, None]
    assert outcome("fedgreed", x, 0, loss=lambda w: abs(w[0])).model == pytest.approx(expected)


def test_the_oracle_averages_the_honest_and_stands_still_without_any():
    x = cloud(5, 3)
    assert_allclose(
        outcome(make_rule("oracle", attackers=lambda t: {"1", "4"}), x, 0).model,
        x[[0, 2, 3]].mean(0),
        1e-6,
    )
    assert not outcome(make_rule("oracle", attackers=lambda t: {*"01234"}), x, 0).model.any()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("oracle", "who attacks"),
        ("fltrust", "the server's own update"),
        ("fedgreed", "a validation loss"),
        ("mda", "more than 200,000"),
        ("smea_nnm", "more than 200,000"),
    ],
)
def test_what_aggregate_refuses(rule, message):
    with pytest.raises(UsageError, match=message):
        aggregate(cloud(40, 3), rule, 10)
