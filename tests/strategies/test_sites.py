"""Sites as the operator sees them: their errors, outages, weights and what they cost to keep."""

import random

import numpy as np
import pytest

from fedro_flwr._util import trees
from fedro_flwr.errors import UsageError
from fedro_flwr.store.deployment import DeploymentFolder
from tests.strategies.federation import (
    APIS,
    DIES,
    FAILS,
    Sent,
    always,
    flat,
    model,
    near_one,
)

NAMES = dict(enumerate("abcdefghijk"))


def fraction(api, value):
    return {"fraction_fit" if api is APIS["legacy"] else "fraction_train": value}


def test_a_clients_error_is_recorded_and_logged_under_its_name(api, lines):
    records = []
    api.train(
        api.ours.CWTM(1, names=NAMES, on_round=records.append), model(), [*near_one(4), FAILS]
    )
    node = records[0].nodes["e"]
    assert (node.status, node.id) == ("failed", "4")
    assert node.reason in ("TimeoutError: fails", "boom\nINFO: forged")
    assert lines()[-1].endswith(("(e: TimeoutError: fails)", r"(e: boom\nINFO: forged)"))


def test_each_of_several_errors_is_its_own_sites(api):
    records = []
    strategy = api.ours.CWTM(1, names=NAMES, on_round=records.append)
    api.train(strategy, model(), [*near_one(4), FAILS, DIES])
    e, f = (records[0].nodes[name] for name in "ef")
    assert (e.status, f.status, records[0].missing) == ("failed", "failed", 2)
    assert e.reason != f.reason


def test_a_dead_node_does_not_stall_a_small_sample(api):
    random.seed(0)
    records = []
    strategy = api.ours.CWTM(1, on_round=records.append, fraction_evaluate=0, **fraction(api, 0.2))
    api.run(strategy, model(), [*map(always, [*near_one(9), FAILS])], 50)
    assert any(record.missing for record in records)
    assert not any(record.kept for record in records)
    assert max(len(record.nodes) for record in records) <= 5


def test_a_banned_site_is_never_asked(api):
    def unasked(w):
        pytest.fail("the banned site was sampled")

    records = []
    strategy = api.ours.CWTM(1, names=NAMES, on_round=records.append)
    strategy.ban(0)
    api.run(strategy, model(), [unasked, *map(always, near_one(3))], 2)
    assert [(len(r.used), r.missing, r.nodes["a"].status) for r in records] == [
        (3, 0, "banned")
    ] * 2


def test_two_nodes_of_one_site_have_one_vote(api):
    names = {0: "twin", 1: "twin", 2: "twin"}
    new, metrics = api.train(
        api.ours.CWTM(1, names=names), model(), [Sent(model(9.0))] * 3 + near_one(2)
    )
    assert metrics["fedro_used"] == 3
    assert flat(new) == pytest.approx(1, abs=0.05)


def test_a_site_without_a_weight_gets_the_least(api):
    strategy = api.ours.Mean(names=NAMES, weights={"a": 8, "b": 1})
    new, _ = api.train(strategy, model(), [Sent(model(value)) for value in (0.0, 0.0, 10.0)])
    assert flat(new) == pytest.approx(1)


def test_a_ban_that_could_match_no_site_is_refused_and_a_readmission_is_logged_safely(api, lines):
    strategy = api.ours.CWTM(1, names={0: "Oslo"})
    with pytest.raises(UsageError, match="did you mean 'Oslo'"):
        strategy.ban("Olso")
    for name in ("a\x1b[2J\nINFO: forged", "x" * 100_000):
        strategy.readmit(name)
        assert (
            "is not banned" in lines()[-1] and lines()[-1].isprintable() and len(lines()[-1]) < 200
        )


def test_a_failing_lookup_of_names_lets_no_banned_site_in(api):
    strategy = api.ours.CWTM(1, names=lambda node: {0: "a"}[int(node)])
    strategy.ban("a")
    assert api.train(strategy, model(), near_one(4))[1]["fedro_used"] == 3
    with pytest.raises(ZeroDivisionError):
        api.train(api.ours.CWTM(1, names=lambda node: 1 / 0), model(), near_one(4))


@pytest.mark.parametrize(
    "metrics", [{"log": [0.0] * 600_000}, {str(k): 1 for k in range(10_001)}], ids=["long", "many"]
)
def test_oversized_metrics_are_dropped_and_the_model_is_used(api, metrics):
    records, sent = [], near_one(3)
    sent[0].metrics = metrics
    api.train(api.ours.CWTM(1, on_round=records.append), model(), sent)
    assert records[0].nodes["0"].status == "used"
    assert "its metrics were dropped" in records[0].nodes["0"].reason


def test_a_new_fhat_applies_or_raises(api):
    strategy = api.ours.CWTM(0)
    strategy.fhat = 2
    new, metrics = api.train(strategy, model(), [*near_one(3), *[Sent(model(1e6))] * 2])
    assert metrics["fedro_fhat"] == 2
    assert flat(new) == pytest.approx(1, abs=0.05)
    with pytest.raises(UsageError, match="whole number"):
        strategy.fhat = -1


def test_the_history_grows_with_the_sites_alone():
    api, rng = APIS["legacy"], np.random.default_rng(0)

    def size(d, rounds):
        strategy = api.ours.CWTM(1, on_round=lambda record: None)
        sites = [lambda w: Sent([rng.normal(size=d)])] * 5
        api.run(strategy, [np.zeros(d)], sites, rounds)
        return len(trees.save(strategy.coordinator.state.history["sites"]))

    assert size(3, 1) == size(50_000, 1) == size(3, 20) < 50_000


def test_agreement_adds_up_over_the_rounds_that_a_site_took_part_in(api):
    records, steps = [], np.eye(2).repeat(500, axis=1)
    strategy = api.ours.CWTM(1, on_round=records.append)
    w = [np.zeros(1000)]
    for t, ids in enumerate([(1, 2, 3, 4), (5, 2, 3, 4)], 1):
        w, _ = api.train(strategy, w, [Sent([w[0] + steps[t - 1]])] * 4, t, ids)
    assert records[1].nodes["2"].agreement == pytest.approx(1)
    assert records[1].nodes["5"].agreement == pytest.approx(0.5**0.5, abs=0.1)


@pytest.mark.parametrize("rule", ["cwtm", "trust"])
def test_new_ids_in_every_round_cannot_make_the_state_grow(rule, monkeypatch):
    monkeypatch.setattr("fedro_flwr.aggregators.history.absent.MOST_ABSENT", 30)
    api, sizes = APIS["legacy"], []
    strategy = api.strategy(rule, on_round=lambda record: None)
    for t in range(10, 22):
        api.train(strategy, model(), near_one(10), t, range(10 * t, 10 * t + 10))
        arrays = trees.read_arrays(trees.save(vars(strategy.coordinator.state)))
        sizes.append(sum(x.nbytes for x in arrays.values()))
    # The record holds a float in decimals, and the last five rounds' lengths.
    assert sizes[0] + 10_000 < sizes[4] == pytest.approx(sizes[-1], abs=4)


def test_two_nodes_of_an_honest_site_do_not_use_up_fhat(api):
    strategy = api.ours.CWTM(1, names={0: "Oslo", 1: "Oslo", 2: "Graz", 3: "Lyon"})
    new, metrics = api.train(strategy, model(), [*near_one(3), Sent(model(1e6))])
    assert (metrics["fedro_used"], metrics["fedro_fhat"]) == (3, 1)
    assert flat(new) == pytest.approx(1, abs=0.05)


def test_a_ban_by_id_holds_for_the_site_and_keeps_the_files_comments(api, tmp_path):
    (tmp_path / "banned.txt").write_text("# ask Ann first\n")
    strategy = api.ours.CWTM(1, names=NAMES | {4: "a"}, folder=tmp_path)
    strategy.ban(0)
    assert (tmp_path / "banned.txt").read_text() == "# ask Ann first\na\n"
    assert api.train(strategy, model(), near_one(5))[1]["fedro_used"] == 3
    strategy.readmit(4)
    assert api.train(strategy, model(), near_one(5), t=2)[1]["fedro_used"] == 4


def test_an_inner_strategy_that_overflows_spoils_neither_model_nor_folder(api, tmp_path):
    inner = api.inner(api.flower.FedAdam, model(), eta=1e300)
    new, metrics = api.train(
        api.ours.Robust(inner, "cwtm", 1, folder=tmp_path), model(), near_one(3)
    )
    assert (new, metrics["fedro_kept"]) == (None, 1)
    assert DeploymentFolder(tmp_path).load().server["round"] == 0
    assert np.isfinite(flat(DeploymentFolder(tmp_path).load().server["model"].values())).all()
