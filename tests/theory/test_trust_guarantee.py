"""The two steps of the proof in docs/trust.md, and its conclusion, under hostile losses."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedro_flwr import aggregate
from fedro_flwr._util import trees
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.arrays import array_source
from fedro_flwr.aggregators.contract import Context, no_loss
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.trust import ball, memory
from fedro_flwr.theory import audit, kappa_bounds

LOSSES = {
    "is absent": no_loss,
    "pulls one way": lambda model: -model.sum(),
    "pulls outwards": lambda model: -np.abs(model).max(),
    "is noise": lambda model: math.sin(1e6 * model.sum()),
    "is NaN": lambda model: math.nan,
    "is minus infinity": lambda model: -math.inf,
}


def trust(x, loss, state=None, weights=None, declared=False):
    context = Context(0, np.random.default_rng(0), loss=loss, declared=declared)
    outcome, (state,) = make_rule("trust")(
        Rows.of(array_source(x), weights=weights), context, [state]
    )
    return outcome, state


def sigma_squared(x):
    distances = np.square(x[:, None] - x).sum(axis=2)
    return np.sort(distances)[:, : len(x) - (len(x) - 1) // 2].mean(axis=1).min()


def test_sigma_squared_is_at_most_twice_the_variance_of_any_majority():
    """A sum far outside the ball is pulled to its edge, which shows the radius."""
    rng, reached = np.random.default_rng(0), []
    for n in [3, 4, 7, 10, 21] * 4:
        x = rng.normal(size=(n, 3)) * 10 ** rng.uniform(-1, 2, size=(n, 1))
        rows, safe = Rows.of(array_source(x)), aggregate(x, "krum_nnm", (n - 1) // 2)
        edge = rows.sum(ball.pulled_in(rows, np.full(n, 1e6))).model
        found = np.square(edge - safe).sum() / ball.RADIUS**2
        assert found == pytest.approx(sigma_squared(x))
        by_norm = x[np.square(x).sum(axis=1).argsort()]
        reached.append(found / min(by_norm[:k].var(axis=0).sum() for k in range(n // 2 + 1, n + 1)))
    assert 1.9 < max(reached) <= 2 * (1 + 1e-9)


@given(
    st.integers(3, 12),
    st.sampled_from([1, 2, 4, 50]),
    st.sampled_from([*LOSSES]),
    st.booleans(),
    st.integers(0, 999),
)
def test_the_sum_stays_in_the_ball_whatever_the_loss_history_and_weights(n, d, loss, said, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) * 10 ** rng.uniform(-1, 2, size=(n, 1))
    x[: rng.integers((n + 1) // 2)] *= rng.choice([1, 1e30, 1e150])
    known = memory.Memory.new(0, memory.Clients.new([*map(str, range(n))]))._replace(size=d)
    penalties, _, standings, updates, models = known.clients[1:]
    for array in (penalties, standings, updates, models, known.anchor, known.typical):
        array[:] = rng.normal(size=array.shape) * rng.choice([0, 0.3, 3, 1e37])
    weights = 10 ** rng.uniform(-6, 6, n)
    outcome, after = trust(x, LOSSES[loss], known.to_tree(), weights, said)
    safe = aggregate(x, "krum_nnm", (n - 1) // 2)
    with np.errstate(over="ignore"):
        assert np.square(outcome.model - safe).sum() <= 9 * sigma_squared(x) * (1 + 1e-6)
    memory.check(trees.load(trees.save(after)))


@pytest.mark.parametrize(("n", "f"), [(3, 1), (9, 4)])
def test_the_audit_stays_under_the_bound_and_finds_more_with_a_history(n, f, monkeypatch):
    found = audit("trust", n, f, trials=40).kappa
    monkeypatch.setattr(type(make_rule("trust").rule), "gives_votes", False)
    upper = kappa_bounds("trust", n=n, f=f).upper
    assert audit("trust", n, f, trials=40).kappa < found <= upper < math.inf


@pytest.mark.parametrize("loss", LOSSES)
def test_the_bound_holds_against_other_hostile_losses(loss):
    found = audit(lambda x: trust(x, LOSSES[loss])[0].model, 7, 2, trials=60)
    assert found.kappa <= kappa_bounds("trust", n=7, f=2).upper
