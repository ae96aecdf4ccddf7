"""Sites as the operator sees them: their errors, outages, weights and what they cost to keep."""

import gc
import random
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

from fedro_flwr._util import trees
from fedro_flwr.errors import UsageError
from fedro_flwr.strategies.base import coordinator_of
from tests.strategies.federation import (
    APIS,
    FAILS,
    STALLS,
    Grid,
    Sent,
    always,
    flat,
    model,
    near_one,
    record,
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


def test_errors_without_a_sender_are_not_pinned_on_a_site():
    api, records = APIS["legacy"], []
    strategy = api.ours.CWTM(1, names=NAMES, on_round=records.append)
    api.train(strategy, model(), [*near_one(4), FAILS, STALLS])
    assert all("one of 2 errors" in records[0].nodes[name].reason for name in "ef")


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


def test_weights_reach_a_callback_and_pool_the_evaluation(api):
    heard = []
    callback = api.callback(lambda reports: heard.extend(k for k, _ in reports) or {})
    strategy = api.ours.CWTM(
        0, names=NAMES, weights={"a": 3, "b": 1}, **{api.callbacks[0]: callback}
    )
    api.train(strategy, model(), near_one(2))
    assert heard == [3, 1]
    assert api.evaluate(strategy, [Sent(loss=1.0), Sent(loss=5.0)])["loss"] == 2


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


def test_the_ledger_grows_with_the_sites_alone():
    api, rng = APIS["legacy"], np.random.default_rng(0)

    def size(d, rounds):
        strategy = api.ours.CWTM(1, on_round=lambda record: None)
        sites = [lambda w: Sent([rng.normal(size=d)])] * 5
        api.run(strategy, [np.zeros(d)], sites, rounds)
        return len(trees.save(coordinator_of(strategy).state.ledger))

    assert size(3, 1) == size(50_000, 1) == size(3, 20) < 10_000


def test_memory_is_flat_over_rounds_at_ten_thousand_nodes():
    api, held = APIS["legacy"], []
    strategy, sent = api.ours.CWTM(1, on_round=lambda record: None), near_one(500)
    for t in range(20):
        api.train(strategy, model(), sent, t + 1, range(500 * t, 500 * t + 500))
    tracemalloc.start()
    for t in range(12):
        api.train(strategy, model(), sent[:20], t + 21, range(20 * t, 20 * t + 20))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(coordinator_of(strategy).state.ledger["sites"]) == 10_000
    assert held[-1] < min(1.02 * held[1], 10_000 * 1500)


def test_two_nodes_of_an_honest_site_do_not_use_up_fhat(api):
    strategy = api.ours.CWTM(1, names={0: "Oslo", 1: "Oslo", 2: "Graz", 3: "Lyon"})
    new, metrics = api.train(strategy, model(), [*near_one(3), Sent(model(1e6))])
    assert (metrics["fedro_used"], metrics["fedro_fhat"]) == (3, 1)
    assert flat(new) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("banned", "used"), [(None, 8), (0, 7), (8, 8)])
def test_nodes_that_connect_late_are_all_sampled_and_no_ban_is_waited_for(
    banned, used, monkeypatch
):
    grid, records = Grid([*map(always, near_one(8))]), []
    late, grid.nodes = grid.nodes, {}
    monkeypatch.setattr(time, "sleep", lambda seconds: grid.nodes.update([late.popitem()]))
    strategy = APIS["message"].strategy(
        "trust", names=NAMES, on_round=records.append, min_available_nodes=8 + (banned == 8)
    )
    if banned is not None:
        strategy.ban(banned)
    strategy.start(grid, record(model()), 1)
    assert len(records[0].used) == used


def test_a_ban_by_id_holds_for_the_site_and_keeps_the_files_comments(api, tmp_path):
    (tmp_path / "banned.txt").write_text("# ask Ann first\n")
    strategy = api.ours.CWTM(1, names=NAMES | {4: "a"}, folder=tmp_path)
    strategy.ban(0)
    assert (tmp_path / "banned.txt").read_text() == "# ask Ann first\na\n"
    assert api.train(strategy, model(), near_one(5))[1]["fedro_used"] == 3
    strategy.readmit(4)
    assert api.train(strategy, model(), near_one(5), t=2)[1]["fedro_used"] == 4


def test_a_strategy_that_is_built_again_keeps_the_folders_lock(tmp_path):
    strategies = [APIS["legacy"].ours.CWTM(1, folder=tmp_path) for _ in range(2)]
    del strategies[0]
    gc.collect()
    probe = f"import os; os.lockf(os.open({str(tmp_path / '.lock')!r}, os.O_RDWR), os.F_TLOCK, 0)"
    assert subprocess.run([sys.executable, "-S", "-c", probe], capture_output=True).returncode


def test_a_restart_with_another_fhat_and_a_useless_loss_are_warned_of(api, tmp_path, lines):
    api.train(api.ours.CWTM(2, folder=tmp_path), model(), near_one(5))
    api.ours.CWTM(1, folder=tmp_path)
    assert "last run with fhat=2, not 1" in lines()[-1]
    api.train(api.ours.Trust(validation_loss=lambda w: np.nan), model(), near_one(5))
    assert any("no finite number" in line for line in lines())


def test_an_inner_strategy_that_overflows_spoils_neither_model_nor_folder(api, tmp_path):
    inner = api.inner(api.flower.FedAdam, model(), eta=1e300)
    new, metrics = api.train(
        api.ours.Robust(inner, "cwtm", 1, folder=tmp_path), model(), near_one(3)
    )
    assert (new, metrics["fedro_kept"]) == (None, 1)
    assert not (tmp_path / "state.safetensors").exists()
