"""What every rule promises, alone and behind every step."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fedro_flwr import aggregate
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.gpu import TensorSource
from fedro_flwr.aggregators.registry import make_rule
from fedro_flwr.errors import UsageError
from tests.aggregators.table import (
    DEFENCES,
    ROBUST,
    TABLE,
    assert_defined,
    by_torch,
    cloud,
    defined,
    outcome,
)

pytestmark = pytest.mark.filterwarnings("error")
every_rule = pytest.mark.parametrize("name", TABLE)
and_every_defence = pytest.mark.parametrize("name", [*TABLE, *DEFENCES])
both_backends = pytest.mark.parametrize("backend", [aggregate, by_torch])


@every_rule
@both_backends
def test_the_definition_holds_at_any_scale(name, backend):
    for dtype, offset, scale in [
        (np.float32, 0, 1),
        (np.float32, 1e4, 0.01),
        (np.float32, 0, 1e-25),
        (np.float32, 0, 1e37),
        (np.float64, 0, 1),
        (np.float64, 1e4, 0.01),
        (np.float64, 0, 1e-300),
        (np.float64, 0, 1e300),
    ]:
        x = (offset + scale * cloud(13, 37, dtype=np.float64)).astype(dtype)
        if "clip" in TABLE[name] and scale > 1e8:  # shrunk that much, their distances are lost
            assert np.linalg.norm(backend(x, name, 2)) < 2.001
        else:
            assert_defined(name, x, 2, scale, backend)


@pytest.mark.parametrize("name", ROBUST)
@both_backends
def test_the_definition_holds_however_far_the_attackers_lie(name, backend):
    for dtype, scale, far in [
        (np.float32, 1, 1e6),
        (np.float32, 1, 3e38),
        (np.float32, 1e-25, 3e38),
        (np.float64, 1, 1e300),
        (np.float64, 1e-200, 1e100),
    ]:
        x = scale * cloud(13, 37, seed=1, dtype=dtype)
        x[3], x[8] = far, far * np.random.default_rng(0).uniform(-1, 1, 37)
        assert_defined(name, x, 2, scale, backend)


@pytest.mark.parametrize("name", ROBUST)
def test_the_ends_of_float64_move_no_robust_rule_far(name):
    x = cloud(13, 37, dtype=np.float64)
    x[0], x[1] = np.finfo(float).max, np.finfo(float).min
    assert np.abs(aggregate(x, name, 2)).max() < 10
    x[2:] *= 1e-25
    assert np.abs(aggregate(x, name, 2)).max() < (2 if "clip" in TABLE[name] else 1e-24)


@every_rule
def test_colluders_and_few_dimensions(name):
    for d in (1, 2, 20):
        x = cloud(15, d, seed=d)
        x[:3] = x[3:].mean(axis=0) - x[3:].std(axis=0)
        assert_defined(name, x, 3)


@every_rule
@both_backends
def test_equal_rows_come_back_exactly(name, backend):
    for row in (np.zeros(5, np.float32), np.array([0.1, -0.3, 1e-30, 0.7, 0], np.float32)):
        assert_array_equal(backend(np.tile(row, (11, 1)), name, 2), row)


@and_every_defence
def test_the_order_of_arrival_changes_no_bit_even_with_ties(name):
    rng = np.random.default_rng(0)
    for _ in range(3):
        x = np.zeros((12, 100), np.float32)  # so the first window tells no rows apart
        x[:, -3:] = rng.integers(-1, 2, (12, 3))
        x[1] = x[0]
        first, order = outcome(name, x, 2), rng.permutation(12)
        second = outcome(name, x[order], 2)
        assert first.model.tobytes() == second.model.tobytes()
        assert_array_equal(first.shares[order], second.shares)
        assert first.shares[0] == first.shares[1]


@every_rule
def test_shares_are_fractions_that_both_backends_agree_on(name):
    x = cloud(13, 37)
    x[:, :5] = x[:, :5].round()
    shares = outcome(name, x, 2).shares
    assert shares.shape == (13,)
    assert np.all((shares >= 0) & (shares <= 1 + 1e-6))
    assert_allclose(outcome(name, TensorSource(torch.from_numpy(x)), 2).shares, shares, atol=1e-6)
    if TABLE[name][0] not in ("cwtm", "cwmed", "bulyan", "meamed"):
        assert_allclose(shares @ x, aggregate(x, name, 2), atol=1e-6)


@every_rule
def test_models_of_many_arrays_give_w_plus_the_rule_of_the_updates(name):
    shapes = [(3, 5), (), (0, 2), (700,), (2, 3, 4)]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    w, *models = cloud(14, ends[-1], seed=2)

    def arrays(flat):
        return [a.reshape(s) for a, s in zip(np.split(flat, ends[:-1]), shapes, strict=True)]

    rows = [arrays(model) for model in models]
    rows[0][0] = np.asfortranarray(rows[0][0])
    rows[1][3] = rows[1][3].astype(np.float64)
    rows[2][3] = rows[2][3].repeat(2)[::2]
    rows[3][4] = rows[3][4].astype(">f4")
    model = outcome(name, ArraySource(rows, arrays(w), np.dtype(np.float32)), 2).model
    assert_allclose(model, w + defined(name, np.array(models), 2, w), atol=2e-6)


@and_every_defence
def test_the_input_is_left_alone_and_its_dtype_kept(name):
    for dtype in (np.float16, np.float32, np.float64):
        x = cloud(11, 9, dtype=dtype)
        before = x.copy()
        result = aggregate(x, name, 2)
        assert (result.shape, result.dtype) == ((9,), dtype)
        assert_array_equal(x, before)
        assert not np.shares_memory(result, x)


@and_every_defence
@both_backends
def test_no_columns(name, backend):
    assert backend(np.zeros((11, 0), np.float32), name, 2).shape == (0,)


@every_rule
def test_the_condition_on_n_is_exact(name):
    for fhat in (0, 1, 3):
        n = make_rule(name).min_clients(fhat)
        assert_defined(name, cloud(n, 6, seed=fhat), fhat)
        with pytest.raises(UsageError):
            aggregate(cloud(n - 1, 6), name, fhat)


@and_every_defence
def test_rows_that_are_not_finite_are_left_out(name):
    x = cloud(15, 90)
    expected = aggregate(x[2:], name, 2)
    x[0, -1], x[1, 0] = np.nan, -np.inf
    assert_array_equal(aggregate(x, name, 2), expected)
    x[2, 70] = np.inf
    with pytest.raises(UsageError, match=r"rows \[0, 1, 2\] hold NaN"):
        aggregate(x, name, 2)
