"""What docs/trust.md proves, under hostile updates, sizes and histories."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm

from fedro_flwr._util import trees
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.engine.cpu import array_source
from fedro_flwr.aggregators.history import stored
from fedro_flwr.aggregators.history.evidence import typical
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.theory import kappa_bounds

pytestmark = pytest.mark.filterwarnings("error")


def trust(x, state=None, sizes=None, declared=True, **context):
    context = Context(0, np.random.default_rng(0), declared=declared, **context)
    outcome, (state,) = make_rule("trust")(
        Rows.of(array_source(x), weights=sizes), context, [state]
    )
    return outcome, state


@given(st.integers(2, 12), st.integers(0, 999))
def test_where_nobody_stands_out_the_result_is_fedavgs(n, seed):
    """Lengths and sizes within 13% of one another, and directions that have one part in common."""
    rng, state = np.random.default_rng(seed), None
    sizes, common = rng.uniform(100, 113, n), rng.uniform(0, 2) * rng.normal(size=4000)
    for _ in range(4):
        x = common + rng.normal(size=(n, 4000))
        x *= rng.uniform(1, 1.13, (n, 1)) / norm(x, axis=1, keepdims=True)
        outcome, state = trust(x, state, sizes, checked=bool(seed % 2))
        assert outcome.model == pytest.approx(np.average(x, axis=0, weights=sizes), abs=1e-15)


@given(st.lists(st.sampled_from([0, 0, 1e-9, 1, 2, 3, 1e30]), min_size=1, max_size=9), st.randoms())
def test_no_minority_moves_the_typical_value_beyond_the_others(values, random):
    others = random.sample(values, len(values) // 2 + 1)
    assert min(others) <= typical(np.array(values, float)) <= max(others)


@given(st.integers(3, 12), st.sampled_from([1, 2, 50]), st.booleans(), st.integers(0, 9999))
def test_no_site_moves_the_model_beyond_its_allowance(n, d, checked, seed):
    rng, state, ids = np.random.default_rng(seed), None, [*map(str, range(n))]
    common = rng.normal(size=d)
    for _ in range(6):
        x = (common + rng.normal(size=(n, d))) * 10 ** rng.uniform(-1, 1, (n, 1))
        sizes, bad = 10 ** rng.uniform(0, 3, n), rng.integers((n + 1) // 2)
        x[:bad] *= rng.choice([0, 1e-30, 1, 30, 1e30, 1e150])
        sizes[:bad] *= rng.choice([1e-3, 1, 1e15])
        before = stored.from_tree(state).of(ids).credit
        outcome, state = trust(x, state, sizes, checked=checked)
        stored.check(state := trees.load(trees.save(state)))

        credit, lengths = stored.from_tree(state).of(ids).credit, norm(x, axis=1)
        believed = np.minimum(sizes / typical(sizes), 4 * lengths / typical(lengths))
        pull = max(typical(lengths), typical(believed * lengths))
        beyond = (outcome.shares * lengths / pull - 1.3 - credit).clip(0)
        assert beyond.sum() <= (1.3 * n if checked else 1) * (1 + 1e-9)
        assert (1 + credit <= (1 + before) * (4 if checked else 2) * (1 + 1e-9)).all()
        assert (outcome.shares >= 0).all() and outcome.shares.sum() <= 1 + 1e-9


def test_it_has_no_kappa_since_it_hears_a_minority_beside_a_majority_that_agrees():
    x = np.tile(np.random.default_rng(0).normal(size=100), (5, 1))
    x[4] = x[4, ::-1]
    assert norm(trust(x)[0].model - x[0]) > 0.1 * norm(x[0])
    assert kappa_bounds("trust", n=5, f=1).upper in (None, np.inf)
