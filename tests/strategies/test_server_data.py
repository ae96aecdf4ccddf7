"""`Trust`, and the rules for a server that has data of its own."""

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from tests.strategies.federation import (
    DIES,
    FAILS,
    STALLS,
    Sent,
    always,
    distance_to_one,
    flat,
    model,
    near_one,
)


def sites():
    def descending(sent):
        return lambda w: Sent([(a + b) / 2 for a, b in zip(w, sent.arrays, strict=True)])

    return [*map(descending, near_one(7)), always(Sent(model(-3.0)))]


@pytest.mark.parametrize("loss", [None, distance_to_one])
@pytest.mark.parametrize("wrapped", [False, True])
def test_trust_trains_records_its_votes_and_restarts_to_the_bit(api, tmp_path, wrapped, loss):
    pytest.importorskip("safetensors")

    def run(folder, until):
        options = {"validation_loss": loss, "on_round": records.append, "seed": 3}
        options["folder"] = tmp_path / folder
        inner = api.inner(api.flower.FedAvg, model())
        strategy = (
            api.ours.Robust(inner, "trust", **options) if wrapped else api.ours.Trust(**options)
        )
        return flat(api.run(strategy, model(), sites(), until))

    records = []
    run("broken", 4)
    whole = run("whole", 26)
    assert run("broken", 26).tobytes() == whole.tobytes()
    assert whole == pytest.approx(1, abs=0.02)
    assert records[-1].nodes["7"].share < 0.001
    assert '"trust": 1.0' in (tmp_path / "whole" / "ledger.jsonl").read_text()


@pytest.mark.parametrize("loss", [None, distance_to_one])
def test_a_blatant_attacker_is_named_and_gets_next_to_nothing_in_a_settled_model(api, loss):
    records = []
    strategy = api.ours.Trust(validation_loss=loss, on_round=records.append, seed=0)
    assert flat(api.run(strategy, model(), sites(), 40)) == pytest.approx(1, abs=0.01)
    assert max(record.nodes["7"].share for record in records[3:]) < 0.003
    assert all("7" in record.alerts for record in records[1:])
    assert sorted(records[-1].shares.values())[1] > 0.1


def test_trust_draws_a_secret_unless_it_is_given_a_seed(api):
    def key(**given):
        api.train(strategy := api.ours.Trust(**given), model(), near_one())
        return strategy.rule_state["key"]

    assert key() != key()
    assert key(seed=1) == key(seed=1)


@pytest.mark.parametrize(("weights", "small"), [(None, 1 / 41), ("equal", 1 / 5)])
def test_trust_goes_by_the_declared_sizes_unless_told_otherwise(api, weights, small):
    sent, records = near_one(5), []
    sent[0].num_examples = 1
    api.train(api.ours.Trust(weights=weights, on_round=records.append), model(), sent)
    assert records[0].shares["0"] == pytest.approx(small, rel=0.05)


@pytest.mark.parametrize("down", [FAILS, STALLS, DIES, Sent(model(np.nan)), None])
def test_trust_goes_on_with_one_of_three_sites_down(api, down):
    strategy, nodes = api.ours.Trust(), api.federation(sites()[:3])
    w = api.run(strategy, model(), nodes, 1)
    nodes.leave(2)
    nodes.join({2: always(down)} if down else {})
    assert flat(api.run(strategy, w, nodes, 8, timeout=5)) == pytest.approx(1, abs=0.03)


def test_a_state_that_is_not_trusts_is_refused(api):
    strategy = api.strategy("trust")
    api.train(strategy, model(), near_one())
    strategy.rule_state = state = strategy.rule_state
    with pytest.raises(UsageError, match=r"credit must be floats of shape \(11,\)"):
        strategy.rule_state = state | {"sites": state["sites"] | {"credit": np.zeros(3)}}
    for wrong in (np.zeros(3), {}, state | {"sites": 1}, {"debts": 1}):
        with pytest.raises(UsageError, match="must be a dict of sites"):
            strategy.rule_state = wrong


def test_fltrust_follows_the_servers_own_update(api):
    rounds = []

    def server_update(t, w):
        rounds.append(t)
        return [(x + 1) / 2 for x in w]

    w = api.run(api.ours.FedRo("fltrust", server_update=server_update), model(), sites(), 6)
    assert flat(w) == pytest.approx(1, abs=0.02)
    assert rounds == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (lambda t, w: 1 / 0, "ZeroDivisionError"),
        (lambda t, w: w[::-1], "has shape"),
        (lambda t, w: model(np.nan), "NaN or infinity"),
    ],
)
def test_a_broken_server_update_keeps_the_model_and_says_why(api, lines, update, cause):
    assert (
        api.train(api.ours.FedRo("fltrust", server_update=update), model(), near_one())[0] is None
    )
    assert "server_update" in lines()[-1] and cause in lines()[-1]


@pytest.mark.parametrize("rule", ["fltrust", "fedgreed"])
@pytest.mark.parametrize("value", [np.nan, 3e38, -3e38])
def test_no_reply_ends_the_run_of_a_rival(api, rule, value):
    own = {"server_update": lambda t, w: model(1.0), "validation_loss": distance_to_one}
    new, _ = api.train(api.ours.FedRo(rule, **own), model(), [Sent(model(value)), *near_one(5)])
    assert flat(new) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("fedgreed", "needs validation_loss"),
        ("fltrust", "needs server_update"),
        ("oracle", "simulation"),
    ],
)
def test_a_rule_that_lacks_what_it_needs_is_refused(api, rule, message):
    with pytest.raises(UsageError, match=message):
        api.ours.FedRo(rule)


def test_too_many_subsets_keep_the_model_and_say_why(api, lines):
    assert api.train(api.ours.FedRo("mda", 10), model(), near_one(40))[0] is None
    assert "sample fewer clients" in lines()[-1]
