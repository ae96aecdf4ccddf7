"""The two steps of the proof in docs/trust.md, and its conclusion, under hostile losses."""

import math

import numpy as np
import pytest

from fedro_flwr import aggregate
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.arrays import array_source
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.theory import audit, kappa_bounds

LOSSES = {
    "pulls one way": lambda model: -model.sum(),
    "pulls outwards": lambda model: -np.abs(model).max(),
    "is noise": lambda model: math.sin(1e6 * model.sum()),
    "is NaN": lambda model: math.nan,
    "is minus infinity": lambda model: -math.inf,
}


def auto(x, loss):
    context = Context(0, np.random.default_rng(0), loss=loss)
    return make_rule("auto")(Rows.of(array_source(x)), context)[0].model


def sigma_squared(x):
    distances = np.square(x[:, None] - x).sum(axis=2)
    return np.sort(distances)[:, : len(x) - (len(x) - 1) // 2].mean(axis=1).min()


def inputs():
    rng = np.random.default_rng(0)
    for n in (3, 4, 7, 10, 21):
        for _ in range(4):
            yield rng.normal(size=(n, 3)) * 10 ** rng.uniform(-1, 2, size=(n, 1))


def test_the_ball_s_radius_squared_is_at_most_twice_the_variance_of_any_majority():
    """Losses that pull every way show how far the rule itself will go from its safe point."""
    reached = []
    for x in inputs():
        safe = aggregate(x, "krum_nnm", (len(x) - 1) // 2)
        pulls = [lambda model, way=way: way @ model for way in [*np.eye(3), *-np.eye(3)]]
        radius_squared = max(np.square(auto(x, pull) - safe).sum() for pull in pulls)
        by_norm = x[np.square(x).sum(axis=1).argsort()]
        sizes = range(len(x) // 2 + 1, len(x) + 1)
        reached.append(radius_squared / min(by_norm[:k].var(axis=0).sum() for k in sizes))
    assert 1.9 < max(reached) <= 2 * (1 + 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_output_stays_within_sigma_of_the_safe_point(loss):
    for x in inputs():
        safe = aggregate(x, "krum_nnm", (len(x) - 1) // 2)
        assert np.square(auto(x, LOSSES[loss]) - safe).sum() <= sigma_squared(x) * (1 + 1e-9)


@pytest.mark.parametrize(("n", "f"), [(3, 1), (8, 0), (9, 4), (16, 4)])
def test_the_bound_holds_against_a_loss_that_knows_who_is_honest(n, f):
    bounds = kappa_bounds("auto", n=n, f=f)
    assert bounds.lower <= audit("auto", n, f, trials=150).kappa <= bounds.upper


@pytest.mark.parametrize("loss", LOSSES)
def test_the_bound_holds_against_other_hostile_losses(loss):
    found = audit(lambda x: auto(x, LOSSES[loss]), 7, 2, trials=60)
    assert found.kappa <= kappa_bounds("auto", n=7, f=2).upper
