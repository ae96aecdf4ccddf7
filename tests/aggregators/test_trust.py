"""The rule `trust`, on clients that each descend a quadratic of their own."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedro_flwr import aggregate
from fedro_flwr._util import trees
from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.arrays import array_source
from fedro_flwr.aggregators.contract import Context
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.aggregators.trust import ballot, memory
from fedro_flwr.server.config import Config
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from fedro_flwr.theory import audit, kappa_bounds
from tests.theory.test_auto_guarantee import LOSSES, sigma_squared

D, N = 200, 12


def play(attack, rounds, loss=lambda w: float(np.square(w[0]).sum()), name=lambda k, t: str(k)):
    """The records, and the last state. Clients 0 to 2 send `attack(t, honest update, w)`."""
    rng = np.random.default_rng(0)
    optima = rng.normal(size=(N, D))
    optima -= optima.mean(axis=0)
    config, state = Config.of("trust", None, validation_loss=loss), State({"w": np.full(D, 5.0)})
    records = []
    for t in range(1, rounds + 1):
        w = state.model["w"]
        updates = 0.3 * (optima - w) + rng.normal(0, 0.1, (N, D))
        updates[:3] = [attack(t, update, w) for update in updates[:3]]
        replies = [Reply(name(k, t), {"w": w + update}) for k, update in enumerate(updates)]
        state, record = step(config, state, Replies(replies))
        records.append(record)
    return records, state


def votes(record):
    return np.array([record.nodes[str(k)].trust for k in range(N)])


def test_honest_clients_earn_their_votes():
    records, state = play(lambda t, update, w: update, 15)
    assert votes(records[0]).max() < 0.2 < 0.5 < np.median(votes(records[-1]))
    assert np.linalg.norm(state.model["w"]) < 0.2 * D**0.5


def test_climbers_lose_their_votes_even_if_the_loss_says_nothing():
    records, _ = play(lambda t, update, w: -update, 15, loss=lambda w: 1.0)
    assert votes(records[-1])[:3].max() < 0.01 < 0.9 < np.median(votes(records[-1])[3:])


def test_clients_who_descend_towards_a_bad_model_are_outvoted_by_the_loss():
    records, seeing = play(lambda t, update, w: update + 0.3, 15)
    _, blind = play(lambda t, update, w: update + 0.3, 15, loss=lambda w: 1.0)
    assert votes(records[-1])[:3].max() < votes(records[-1])[3:].min()
    assert 0 < seeing.model["w"].mean() < 0.75 * blind.model["w"].mean()


def test_a_client_that_mends_its_ways_regains_its_vote():
    records, _ = play(lambda t, update, w: update + (1e3 if t <= 20 else 0), 50)
    assert votes(records[19])[:3].max() < 0.01
    assert votes(records[-1])[:3].mean() > 0.5


def test_a_new_id_has_less_say_than_an_old_one():
    records, _ = play(
        lambda t, update, w: update, 8, name=lambda k, t: f"{k}.{t}" if k < 3 else str(k)
    )
    assert sum(share for k, share in records[-1].shares.items() if "." in k) < 0.06


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_a_bloc_has_less_than_one_voice_under_noise_as_large_as_its_push(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 3000))
    x[:5] = x[5:].mean(axis=0) + 0.8 * (x[0] + noise * rng.normal(size=(5, 3000)))
    voices = ballot.count(x, np.full(16, 1 / 16), np.ones(16)).voices
    assert voices[:5].sum() < voices[5:].min()


def trust(x, loss, state=None, weights=None):
    rows = Rows.of(array_source(x), weights=weights)
    context = Context(0, np.random.default_rng(0), loss=loss)
    outcome, (state,) = make_rule("trust")(rows, context, [state])
    return outcome, state


@pytest.mark.parametrize(("n", "most"), [(16, 32), (300, 128)])
def test_a_round_takes_two_losses_a_client_up_to_a_limit(n, most):
    asked = []
    trust(np.random.default_rng(0).normal(size=(n, 50)), lambda w: asked.append(w) or w.sum())
    assert len(asked) == most


def test_weights_count_inside_the_ball():
    x = np.eye(8)
    plain, heavy = (trust(x, lambda w: 0.0, weights=each)[0] for each in (None, [3] + [1] * 7))
    assert plain.shares == pytest.approx(1 / 8, abs=0.01)
    assert heavy.shares[0] == pytest.approx(0.3, abs=0.02)


@given(st.integers(3, 12), st.integers(1, 4), st.sampled_from([*LOSSES]), st.integers(0, 999))
def test_the_output_stays_in_the_ball_whatever_the_loss_history_and_weights(n, d, loss, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) * 10 ** rng.uniform(-1, 2, size=(n, 1))
    x[: rng.integers((n + 1) // 2)] *= rng.choice([1, 1e30, 1e150])
    state = memory.recalled(None, [*map(str, range(n))])
    for name in ("debts", "updates", "models"):
        state[name][:] = rng.normal(size=state[name].shape) * rng.choice([0, 3, 1e37])
    outcome, after = trust(x, LOSSES[loss], state, 10 ** rng.uniform(-6, 6, n))
    safe = aggregate(x, "krum_nnm", (n - 1) // 2)
    with np.errstate(over="ignore"):
        assert np.square(outcome.model - safe).sum() <= 9 * sigma_squared(x) * (1 + 1e-6)
    memory.check(trees.load(trees.save(after)))


@pytest.mark.parametrize(("n", "f"), [(3, 1), (9, 4)])
def test_the_audit_stays_under_the_bound_and_finds_more_with_a_history(n, f, monkeypatch):
    found = audit("trust", n, f, trials=40).kappa
    monkeypatch.setattr(type(make_rule("trust").rule), "gives_votes", False)
    assert (
        audit("trust", n, f, trials=40).kappa
        < found
        <= kappa_bounds("trust", n=n, f=f).upper
        < math.inf
    )


def test_the_longest_absent_are_forgotten_first_and_the_others_keep_their_own_debts(monkeypatch):
    monkeypatch.setattr("fedro_flwr.aggregators.absent.MOST_ABSENT", 3)
    state = None
    for ids in ("abc", "da", "e"):
        now = memory.recalled(state, [*ids])
        now["debts"][:, 0] = [*map(ord, ids)]
        state = memory.merged(now, state)
    assert state["ids"] == [*"edab"]
    assert state["debts"][:, 0].tolist() == [*map(ord, "edab")]


def test_a_byzantine_half_that_has_lost_its_votes_does_not_set_the_scale():
    x, ids = np.random.default_rng(0).normal(size=(16, 300)), [*map(str, range(16))]
    x[:8] *= 1e4
    outcome, _ = trust(x, lambda w: 0.0, make_rule("trust").rule.worst_state(ids[:8], ids[8:]))
    assert np.linalg.norm(outcome.model - x[8:].mean(axis=0)) < np.linalg.norm(x[-1])


def test_a_minority_at_the_centre_cannot_shut_out_the_rest_whatever_its_votes():
    x = np.random.default_rng(0).normal(size=(16, 300))
    x[:7] = x[7:].mean(axis=0)
    assert not ballot.count(x, np.full(16, 1 / 16), np.repeat([1, 0.001], [7, 9])).far.any()


@pytest.mark.parametrize("noise", [0, 1])
def test_a_half_in_good_standing_cannot_leap_but_one_that_was_always_long_is_heard(noise):
    calm, ids = np.random.default_rng(0).normal(size=(16, 300)), [*map(str, range(16))]
    x = np.vstack([1e3 + noise * calm[:8], calm[8:]])
    favoured = make_rule("trust").rule.worst_state(ids[8:], ids[:8]) | {"debts": np.zeros((16, 2))}
    for state in (None, favoured | {"lengths": np.full((16, 1), 17.0)}):
        outcome, after = trust(x, lambda w: 0.0, state)
        assert np.linalg.norm(outcome.model - x[8:].mean(axis=0)) < np.linalg.norm(x[-1])
    assert trust(x, lambda w: 0.0, after)[0].shares[:8].sum() > 0.01


def with_a_far_row(n, length):
    x = np.random.default_rng(0).normal(size=(n, D))
    x[0] = length
    return x


@pytest.mark.parametrize("n", [N, 300])
def test_a_far_client_is_heard_only_if_it_clearly_helps(n):
    x = with_a_far_row(n, 10)
    (helps, liked), (harms, disliked) = trust(x, lambda w: -w.sum()), trust(x, lambda w: w.sum())
    assert helps.shares[0] > 0 == harms.shares[0]
    assert liked["debts"][0, 0] < disliked["debts"][0, 0]


@pytest.mark.parametrize("length", [1e3, 1e30])
def test_a_helpful_client_gains_nothing_by_lying_farther_out(length):
    state = make_rule("trust").rule.worst_state([*map(str, range(1, N))], ["0"])
    models = [
        trust(with_a_far_row(N, each), lambda w: -w.sum(), state)[0].model for each in (10, length)
    ]
    assert models[1].mean() == pytest.approx(models[0].mean(), rel=0.05)
