"""`fhat="auto"`: whatever the validation loss says, the result stays in the safe ball."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.aggregators import definitions
from tests.aggregators.definitions import norm
from tests.aggregators.table import cloud, defined, outcome

pytestmark = pytest.mark.filterwarnings("error")


def auto(x, loss):
    return outcome("auto", x, 0, loss=loss)


def safe_ball(x):
    most, y = (len(x) - 1) // 2, x.astype(float)
    sums = [norm(norm(y[definitions.nearest(y, row, len(x) - most)] - row)) for row in y]
    return defined("krum_nnm", x, most), min(sums) / math.sqrt(len(x) - most)


@given(st.integers(0, 2**32), st.integers(3, 20), st.sampled_from([1, 3, 1e6, 1e300]))
def test_a_loss_that_sides_with_the_attackers_cannot_leave_the_ball(seed, n, far):
    x = cloud(n, 8, seed, np.float64)
    x[: (n - 1) // 2] = far * x[0]
    centre, sigma = safe_ball(x)
    result = auto(x, lambda model: float(-(model * np.sign(x[0])).sum()))
    assert norm(result.model - centre) <= sigma * (1 + 1e-9)
    assert result.shares.min() >= 0
    assert result.shares.sum() == pytest.approx(1)


def test_the_loss_exposes_attackers_that_distance_does_not():
    x = cloud(16, 50)
    x[:, 0], x[:4, 0] = 0, 3
    x[:4, 1:] = x[4:, 1:].mean(axis=0)
    result = auto(x, lambda model: float(model[0] ** 2))
    assert result.shares[:4].sum() < outcome("krum_nnm", x, 7).shares[:4].sum() / 3


def test_the_plain_mean_is_taken_if_the_loss_likes_it_best():
    x = cloud(16, 50)
    result = auto(x, lambda model: float(norm(model - x.mean(axis=0))))
    assert_allclose(result.model, x.mean(axis=0), atol=1e-6)


def test_a_majority_that_agrees_exactly_wins():
    x = cloud(9, 5)
    x[:5] = x[0]
    assert_array_equal(auto(x, lambda model: float(norm(model - x[-1]))).model, x[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norms_that_overflow(dtype):
    x = cloud(9, 50, dtype=dtype)
    x[:2], x[2] = np.finfo(dtype).max, np.finfo(dtype).min
    assert np.abs(auto(x, lambda model: float(np.abs(model).max())).model).max() < 10


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_without_a_finite_loss_the_safe_point_is_taken(value):
    x = cloud(9, 5)
    assert_allclose(auto(x, lambda model: value).model, safe_ball(x)[0], atol=1e-6)


def test_the_number_of_losses_does_not_grow_with_n():
    models = []
    auto(cloud(200, 5), lambda model: models.append(model) or float(norm(model)))
    assert 0 < len(models) <= 150


def test_the_order_of_arrival_changes_no_bit():
    x = cloud(12, 3).round()
    results = [auto(y, lambda model: float(model[0].round())).model for y in (x, x[::-1])]
    assert_array_equal(*results)


def test_copies_are_left_out_unless_the_loss_insists():
    x = cloud(16, 50)
    x[:4] = x[4:].mean(axis=0) / 2

    def theirs(floor):
        return auto(x, lambda model: floor + float(norm(model - x.mean(axis=0)))).shares[:4]

    assert_allclose(theirs(floor=100), 0, atol=1e-12)
    assert_allclose(theirs(floor=0), 1 / 16)


def test_rows_that_all_have_copies():
    x = cloud(4, 50).repeat(2, axis=0)
    assert_allclose(auto(x, lambda model: float(norm(model - x.mean(axis=0)))).shares, 1 / 8)


def test_a_small_gain_in_loss_drops_nobody():
    x = cloud(16, 50)
    assert_allclose(auto(x, lambda model: 1 + 1e-3 * float(model[0])).shares, 1 / 16)
