"""The rules for a server that has data of its own."""

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from tests.strategies.federation import Sent, always, distance_to_one, flat, model, near_one


def sites():
    def descending(sent):
        return lambda w: Sent([(a + b) / 2 for a, b in zip(w, sent.arrays, strict=True)])

    return [*map(descending, near_one(7)), always(Sent(model(-3.0)))]


@pytest.mark.parametrize("wrapped", [False, True])
def test_trust_trains_records_its_votes_and_restarts_to_the_bit(api, tmp_path, wrapped):
    pytest.importorskip("safetensors")

    def run(folder, until):
        options = {"validation_loss": distance_to_one, "on_round": records.append}
        options["folder"] = tmp_path / folder
        inner = api.inner(api.flower.FedAvg, model())
        strategy = (
            api.ours.Robust(inner, "trust", **options) if wrapped else api.ours.Trust(**options)
        )
        return flat(api.run(strategy, model(), sites(), until))

    records = []
    run("broken", 4)
    whole = run("whole", 9)
    assert run("broken", 9).tobytes() == whole.tobytes()
    assert whole == pytest.approx(1, abs=0.02)
    assert min(record.nodes["7"].trust for record in records) < 0.02
    assert '"trust": 0.9' in (tmp_path / "whole" / "ledger.jsonl").read_text()


def test_a_far_site_that_helps_a_settled_model_by_chance_cannot_move_it(api):
    records = []
    strategy = api.ours.Trust(validation_loss=distance_to_one, on_round=records.append)
    assert flat(api.run(strategy, model(), sites(), 30)) == pytest.approx(1, abs=0.01)
    shares = [record.nodes["7"].share for record in records]
    assert not any(shares[:6])
    assert 0 < max(shares) < 0.001


def test_a_state_that_is_not_trusts_is_refused(api):
    strategy = api.strategy("trust")
    api.train(strategy, model(), near_one())
    strategy.rule_state = state = strategy.rule_state
    with pytest.raises(UsageError, match=r"debts must be floats of shape \(11, 2\)"):
        strategy.rule_state = state | {"debts": np.zeros(3)}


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
        ("trust", "needs validation_loss"),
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
