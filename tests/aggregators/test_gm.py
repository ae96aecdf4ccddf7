"""The geometric median where iterations crawl or divide by zero.

Rows on opposite sides of a point pull it equally, however far each lies. So any number of such
pairs make a problem whose answer is known.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fedro_flwr import aggregate

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**32)


def around_zero(rng, directions):
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.vstack([units, -units]) * rng.uniform(0.2, 2, (2 * len(units), 1))


def assert_zero(x):
    assert np.linalg.norm(aggregate(x, "gm")) < 1e-5  # the spread is about 1


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([[1], [1], [1], [1], [8], [9], [30]], [1]),
        ([[0], [1], [3], [100]], [2]),
        ([[0, 0], [1, 2], [3, 6], [100, 200]], [2, 4]),
        ([[0, 0], [0, 0], [4, 2], [4, 2]], [2, 1]),
        ([[0, 0], [0, 0], [4, 2], [-7, 9]], [0, 0]),
        ([[0, 0], [1, 0.1], [-1, 0.1]], [0, 0]),  # an angle over 120°
        ([[0, 3], [1, 0], [-1, 0]], [0, 3**-0.5]),  # Fermat's point
        ([[0, 0], [4, 0], [5, 5], [0, 4]], [2, 2]),  # where the diagonals cross
    ],
)
def test_by_hand(x, expected):
    assert_allclose(aggregate(x, "gm"), expected, atol=1e-8)


@given(seeds, st.integers(2, 9), st.integers(2, 20), st.floats(0, 16))
def test_beside_a_row(seed, pairs, d, digits):
    rng = np.random.default_rng(seed)
    x = around_zero(rng, rng.normal(size=(pairs, d)))
    x[0] *= 10**-digits
    assert_zero(x)


@given(seeds, st.integers(2, 9), st.integers(2, 20), st.floats(0, 4.5))
def test_nearly_on_a_line(seed, pairs, d, digits):
    rng = np.random.default_rng(seed)
    across = rng.normal(size=(pairs, d - 1)) + 3 * np.arange(pairs)[:, None]
    assert_zero(around_zero(rng, np.hstack([np.ones((pairs, 1)), 10**-digits * across])))


@given(seeds, st.integers(2, 9), st.integers(2, 20), st.floats(0, 300))
def test_with_just_under_half_far_away(seed, pairs, d, digits):
    rng = np.random.default_rng(seed)
    x = around_zero(rng, rng.normal(size=(pairs, d)))
    x[: pairs - 1] *= 10 ** rng.uniform(digits / 2, digits, (pairs - 1, 1))
    assert_zero(x)


@given(seeds, st.integers(2, 5), st.integers(2, 4), st.sampled_from([0, 1e-15, 1e-12, 1e-9]))
def test_with_copies_and_near_copies(seed, pairs, copies, noise):
    rng = np.random.default_rng(seed)
    x = around_zero(rng, rng.normal(size=(pairs, 5))).repeat(copies, axis=0)
    assert_zero(x + noise * rng.normal(size=x.shape))
