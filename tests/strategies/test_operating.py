"""Shadow mode, alerts, rollback, the sites' own metrics, and `only_named`."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.store import history
from fedro_flwr.store.deployment import DeploymentFolder
from tests.strategies.federation import (
    FAILS,
    STALLS,
    Grid,
    Sent,
    always,
    flat,
    flowers,
    model,
    near_one,
)

pytest.importorskip("safetensors")
NAMES = dict(enumerate(["Oslo", "Graz", "Lyon", "Bern", "Pisa"]))
D = 300


def start():
    return [np.full(D, 20, np.float32)]


class Sites:
    """Five that descend quadratics. Pisa sends `fault(update)` in the rounds `when`."""

    def __init__(self, fault=None, when=()):
        self.optima = np.random.default_rng(0).normal(size=(5, D))
        self.fault, self.when, self.records = fault, when, []

    def __iter__(self):
        return (lambda w, k=k: self.answer(k, w[0]) for k in range(5))

    def answer(self, k, w):
        update = 0.05 * (self.optima[k] - w)
        if k == 4 and len(self.records) + 1 in self.when:
            update = self.fault(update)
        if isinstance(update, str):
            return update
        return Sent([np.float32(w + update)], {"accuracy": k / 10}, 10 * (k + 1), loss=float(k))

    def run(self, api, rounds, rule="trust", **given):
        given = {"names": NAMES, "on_round": self.records.append, "seed": 0} | given
        self.strategy = api.ours.FedRo(rule, 1, **given)
        return api.run(self.strategy, start(), [*self], rounds)


def ledger(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("rule", ["trust", "cwtm", "krum_nnm"])
def test_in_shadow_mode_fedavg_trains_and_the_record_has_the_rules_view(api, lines, rule):
    sites = Sites(lambda update: 50 + update, range(1, 9))
    plain = api.run(api.inner(api.flower.FedAvg, start()), start(), [*sites], 3)
    assert flat(sites.run(api, 3, rule, shadow=True, fraction_evaluate=0)) == pytest.approx(
        flat(plain), rel=1e-5
    )
    assert "NOT protected" in lines()[0]
    first = sites.records[0]
    assert first.shadow.turned_down == ("Pisa",)
    assert first.nodes["Pisa"].share == pytest.approx(0, abs=0.03 * (rule == "trust"))
    assert any("would have turned down Pisa" in line for line in lines())

    sent = [each(start()) for each in Sites(sites.fault, sites.when)]
    ruled, averaged = (
        flat(api.train(api.ours.FedRo(rule, 1, shadow=each, seed=0), start(), sent)[0])
        for each in (False, True)
    )
    gap, step = (np.linalg.norm(averaged - other) for other in (ruled, start()[0]))
    assert first.shadow.distance == pytest.approx(gap / step, rel=1e-4)


@pytest.mark.parametrize("inner", ["FedAdam", "FedMedian"])
def test_in_shadow_mode_an_inner_strategy_gets_all_the_well_formed_replies(api, inner):
    good = [*Sites(lambda update: 50 + update, [1])]
    alone, wrapped = (api.inner(flowers(api, inner), start()) for _ in range(2))
    strategy = api.ours.Robust(wrapped, "cwtm", 1, shadow=True)
    found = api.run(strategy, start(), [*good, always(Sent([np.full(D, np.nan)]))], 3)
    assert flat(found) == pytest.approx(flat(api.run(alone, start(), good, 3)), rel=1e-4)


def test_shadow_mode_neither_waits_nor_skips_for_the_rules_sake(api):
    records = []
    strategy = api.ours.CWTM(3, shadow=True, on_round=records.append)
    assert flat(api.run(strategy, model(), [*map(always, near_one(2))], 1)) == pytest.approx(1, 0.1)
    assert records[0].shadow.kept.startswith("too few usable replies")


def test_what_the_rule_has_learnt_in_shadow_mode_counts_once_it_is_switched_on(api, tmp_path):
    sites = Sites(lambda update: -update, range(1, 7))
    sites.run(api, 5, shadow=True, folder=tmp_path)
    sites.run(api, 6, folder=tmp_path)
    last = sites.records[-1]
    assert (last.round, last.shadow) == (6, None)
    assert last.nodes["Pisa"].trust < last.nodes["Oslo"].trust / 10


@pytest.mark.parametrize("rule", ["trust", "cwtm"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda update: 34_000 * update, "times as long as a typical one"),
        (lambda update: 6 * update, "times as long as a typical one"),
        (lambda update: -update, "against its own earlier ones"),
        (lambda update: 0 * update, "sends the model back unchanged"),
        (lambda update: update / 1000, "is only 0.00"),
        (lambda update: np.nan * update, "rejected: array '0' holds NaN"),
        (lambda update: FAILS, "no result for 3 rounds"),
    ],
)
def test_an_alert_names_the_site_and_is_logged_as_it_starts_and_ends(
    api, lines, rule, fault, words
):
    sites = Sites(fault, range(11, 16))
    sites.run(api, 35, rule)
    alerted = [record for record in sites.records if record.alerts]
    assert {site for record in alerted for site in record.alerts} == {"Pisa"}
    assert 11 <= alerted[0].round <= 13 and words in alerted[0].alerts["Pisa"]
    assert [
        ("ALERT" in line) for line in lines() if "Pisa" in line and " alert" in f" {line.lower()}"
    ] == [True, False]


def test_alerts_are_on_by_default_and_in_flowers_metrics(api, lines):
    sent = [*near_one(4), Sent(model(1e6))]
    assert api.train(api.ours.CWTM(1), model(), sent)[1]["fedro_alerts"] == 1
    assert lines()[-1].startswith("ALERT, round 1: 4: Its update is")
    assert api.train(api.ours.CWTM(1, alerts=False), model(), sent)[1]["fedro_alerts"] == 0


def test_a_long_update_is_no_alert_for_a_large_site(api):
    def alerts(examples):
        sent = [*near_one(4), Sent(model(2.0), num_examples=examples)]
        strategy = api.ours.CWTM(1)
        return [api.train(strategy, model(), sent, t)[1]["fedro_alerts"] for t in (1, 2)]

    assert (alerts(10), alerts(100)) == ([0, 1], [0, 0])


def test_a_site_that_is_often_away_raises_no_alert(api):
    sites = Sites(lambda update: FAILS, [2, 4, 5, 7, 9, 10, 12, 13, 14])
    sites.run(api, 16)
    assert not any(record.alerts for record in sites.records)


def test_an_alert_outlives_a_restart_without_a_second_line_and_ends_with_a_ban(
    api, tmp_path, lines
):
    sites = Sites(lambda update: 1e4 * update, range(3, 99))
    sites.run(api, 4, folder=tmp_path)
    sites.run(api, 5, folder=tmp_path)
    sites.strategy.ban("Pisa")
    sites.run(api, 6, folder=tmp_path)
    assert [[*record.alerts] for record in sites.records[2:]] == [["Pisa"]] * 3 + [[]]
    assert sum("ALERT" in line for line in lines()) == 1


@pytest.mark.parametrize(("factor", "when"), [(-1, range(1, 6)), (5, range(11, 99))])
def test_an_alert_ends_once_a_site_is_mended_or_its_change_has_lasted(api, factor, when):
    (sites := Sites(lambda update: factor * update, when)).run(api, 25, "cwtm")
    assert any(record.alerts for record in sites.records)
    assert not sites.records[-1].alerts


@pytest.mark.parametrize("sizes", [(0, 2, 2), (0.1, 0.1, 0.8)])
def test_shadow_mode_weighs_as_fedavg_and_hands_on_each_sites_metrics(api, sizes):
    sent = [
        Sent(model(x), {"accuracy": x}, k) for x, k in zip((100.0, 0.0, 1.0), sizes, strict=True)
    ]
    plain = flat(api.train(api.inner(api.flower.FedAvg, model()), model(), sent)[0])
    seen = []

    class Inner(api.flower.FedAvg):
        def aggregate_fit(self, t, results, failures):
            seen.extend(res.metrics["accuracy"] for _, res in results)
            return super().aggregate_fit(t, results, failures)

        def aggregate_train(self, t, replies):
            seen.extend(reply.content["metrics"]["accuracy"] for reply in replies)
            return super().aggregate_train(t, replies)

    wrapped = api.ours.Robust(api.inner(Inner, model()), "trust", shadow=True)
    for strategy in (api.ours.Trust(shadow=True), wrapped):
        assert flat(api.train(strategy, model(), sent)[0]) == pytest.approx(plain, rel=1e-4)
    assert seen == [100, 0, 1]


def test_opening_a_folder_deletes_no_saved_round(api, tmp_path):
    Sites().run(api, 14, folder=tmp_path, keep=20)
    assert api.ours.Trust(folder=tmp_path).saved_rounds == [*range(15)]


def test_an_undone_round_is_not_kept_where_the_new_one_is_skipped(api, tmp_path):
    (sites := Sites()).run(api, 4, folder=tmp_path)
    sites.strategy.rollback(2)
    nodes = [lambda w, k=k: FAILS if len(sites.records) == 4 else k(w) for k in sites]
    api.run(sites.strategy, start(), nodes, 4)
    assert sites.strategy.saved_rounds == [0, 1, 2, 4]


def test_a_lost_state_comes_back_from_a_saved_round_but_not_from_the_wrong_one(api, tmp_path):
    Sites().run(api, 4, folder=tmp_path)
    shutil.copyfile(history.file_of(tmp_path, 2), tmp_path / "state.safetensors")
    (tmp_path / "state.safetensors").unlink()
    strategy = api.ours.Trust(folder=tmp_path)
    assert strategy.rounds_done == 3
    with pytest.raises(UsageError, match="round 4 is not saved"):
        strategy.rollback(4)


def test_a_rollback_ends_rests_and_alerts_and_undoes_changes_in_place(api, tmp_path, lines):
    def on_round(record):
        sites.records.append(record)
        inner.seen += [record.round] * (record.round > 5)
        if len(sites.records) == 9:
            strategy.rollback(2)

    sites = Sites(lambda u: STALLS if len(sites.records) == 8 else 1e4 * u, [8, 9])
    inner = api.inner(type("Inner", (api.flower.FedAvg,), {}), start())
    inner.seen = []
    strategy = api.ours.Robust(inner, "cwtm", 1, names=NAMES, folder=tmp_path, on_round=on_round)
    api.run(strategy, start(), [*sites], 12)
    assert (sites.records[9].round, sites.records[9].nodes["Pisa"].status) == (3, "used")
    assert "round 2: the alert has ended for Pisa" in lines()
    assert inner.seen == [record.round for record in sites.records[9:] if record.round > 5]


def with_adam(api, folder, **given):
    inner = api.inner(api.flower.FedAdam, start())
    return api.ours.Robust(inner, "trust", names=NAMES, folder=folder, seed=0, **given)


@pytest.mark.parametrize("restart", [False, True])
def test_a_rollback_restores_the_model_and_all_memory_and_keeps_the_bans(api, tmp_path, restart):
    nodes, whole = [*Sites()], with_adam(api, tmp_path / "whole")
    api.run(whole, start(), nodes, 3)
    whole.ban("Pisa")
    expected = flat(api.run(whole, start(), nodes, 6))

    strategy = with_adam(api, folder := tmp_path / "undone")
    api.run(strategy, start(), nodes, 8)
    strategy.ban("Pisa")
    if restart:  # by a program that knows nothing of the inner strategy
        api.ours.Trust(folder=folder).rollback(3)
        strategy = with_adam(api, folder)
    else:
        strategy.rollback(3)
    assert (strategy.rounds_done, strategy.saved_rounds) == (3, [*range(9)])
    assert flat(api.run(strategy, start(), nodes, 6)).tobytes() == expected.tobytes()
    assert strategy.saved_rounds == [*range(7)]
    undone = next(entry for entry in ledger(folder) if entry["kind"] == "rollback")
    assert (undone["last"], undone["round"]) == (8, 3)


def test_a_rollback_can_be_undone_until_training_goes_on(api, tmp_path):
    sites = Sites()
    last = flat(sites.run(api, 4, folder=tmp_path))
    sites.strategy.rollback(1)
    sites.strategy.rollback(4)
    assert flat(api.run(sites.strategy, start(), [*sites], 4)).tobytes() == last.tobytes()


def test_on_round_can_ban_and_roll_back(api, tmp_path):
    def react(record):
        sites.records.append(record)
        if record.alerts:
            sites.strategy.ban("Pisa")
            sites.strategy.rollback(record.round - 1)

    sites = Sites(lambda update: 1e4 * update, [4])
    w = sites.run(api, 8, "mean", folder=tmp_path, on_round=react)
    assert [record.round for record in sites.records[:8]] == [1, 2, 3, 4, 4, 5, 6, 7]
    assert np.abs(flat(w)).max() < 20


def test_a_rollback_that_cannot_be_done_changes_nothing(api, tmp_path):
    with pytest.raises(UsageError, match="folder="):
        api.ours.Trust().rollback(1)
    (sites := Sites()).run(api, 3, folder=tmp_path)
    before = (tmp_path / "state.safetensors").read_bytes()
    history.file_of(tmp_path, 1).write_bytes(b"torn")
    for t, message in [
        (7, "those that are: 0, 1, 2, 3"),
        ("2", "whole number"),
        (1, "another round"),
    ]:
        with pytest.raises(UsageError, match=message):
            sites.strategy.rollback(t)
    assert (tmp_path / "state.safetensors").read_bytes() == before

    def too_early(w):
        with pytest.raises(UsageError, match="while the server is stopped, or from on_round"):
            sites.strategy.rollback(2)
        refused.append(True)
        return Sent(w)

    refused = []
    api.run(sites.strategy, start(), [*sites, too_early], 4)
    assert len(refused) == 2  # in training, and in evaluation


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_a_rollback_or_the_next_round_loses_nothing(
    api, tmp_path, monkeypatch
):
    def strategy(name):
        return api.ours.Trust(folder=tmp_path / name, seed=0)

    nodes = [*Sites()]
    expected = flat(api.run(strategy("first"), start(), nodes, 5)).tobytes()
    for fatal in range(99):
        shutil.copytree(tmp_path / "first", tmp_path / str(fatal))
        victim, steps = strategy(str(fatal)), iter(range(fatal))
        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "link", "unlink"):
                real = getattr(os, name)

                def call(*args, real=real, steps=steps, **kwargs):
                    if next(steps, None) is None:
                        raise Killed
                    return real(*args, **kwargs)

                patch.setattr(os, name, call)
            try:
                victim.rollback(2)
                api.run(victim, start(), nodes, 3)
                break
            except Killed:
                pass
        victim.close()
        survivor = strategy(str(fatal))
        done, told = survivor.rounds_done, "rollback" in str(ledger(tmp_path / str(fatal)))
        assert (done, told) in [(5, False), (2, True), (3, True)]
        assert done in survivor.saved_rounds
        assert flat(api.run(survivor, start(), nodes, 5)).tobytes() == expected
        assert survivor.saved_rounds == [0, 1, 2, 3, 4, 5]
    assert 8 < fatal < 98


def test_the_saved_rounds_thin_out_and_take_about_ten_models(api, tmp_path, monkeypatch):
    (sites := Sites()).run(api, 30, folder=tmp_path / "small")
    assert sites.strategy.saved_rounds == [0, 8, 12, 16, 20, 22, 24, 26, 28, 29, 30]
    sites.run(api, 5, folder=tmp_path / "one", keep=1)
    assert sites.strategy.saved_rounds == [0, 5]

    monkeypatch.setattr(history, "LEAST_BYTES", 0)
    w = [np.zeros(100_000, np.float32)]
    inner = api.inner(api.flower.FedAdam, w)
    strategy = api.ours.Robust(inner, "cwtm", 1, folder=tmp_path / "large")
    api.run(strategy, w, [lambda w: Sent([w[0] + 1])] * 3, 12)
    files = [*(tmp_path / "large/rounds").iterdir()]
    assert len(files) == history.FEWEST + 1  # The starting model stays too.
    assert any(file.samefile(tmp_path / "large/state.safetensors") for file in files)


def test_a_file_system_without_hard_links_gets_copies(api, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", lambda *names: os.stat(tmp_path / "none"))  # noqa: PTH116
    (sites := Sites()).run(api, 2, folder=tmp_path)
    assert DeploymentFolder(tmp_path).load(1).server["round"] == 1
    assert sites.strategy.saved_rounds == [0, 1, 2]


def test_a_folder_of_the_last_release_can_go_back_to_where_it_was_left(api, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "release/format2/server/trust", tmp_path / "old")
    strategy = api.ours.Trust(folder=tmp_path / "old", names=lambda node: f"site {node}")
    left = flat(api.run(strategy, model(), [*map(always, near_one(5))], 2))
    api.run(strategy, model(), [*map(always, near_one(5))], 4)
    assert strategy.saved_rounds == [2, 3, 4]
    strategy.rollback(2)
    assert flat(api.run(strategy, model(), [], 2)).tobytes() == left.tobytes()


def test_each_sites_own_metrics_are_in_the_record_and_the_ledger(api, tmp_path):
    (sites := Sites()).run(api, 2, folder=tmp_path)
    first, second = (record.nodes["Lyon"] for record in sites.records)
    assert first.metrics == {"accuracy": 0.2}
    assert first.evaluation == second.evaluation == {"accuracy": 0.2, "loss": 2}
    stored = [next(x for x in each["nodes"] if x["name"] == "Lyon") for each in ledger(tmp_path)]
    assert [node["metrics"] for node in stored[1:3]] == [first.metrics, second.evaluation]


def test_a_sites_metrics_are_cut_to_size_and_the_ledger_stays_json(api, tmp_path):
    many = {"curve": [0.5] * 5000, "nan": float("nan")} | {f"k{k}": k for k in range(500)}
    sent, records = near_one(3), []
    sent[0] = replace(sent[0], metrics=many)
    api.train(api.ours.CWTM(1, folder=tmp_path, on_round=records.append), model(), sent)
    kept = records[0].nodes["0"].metrics
    assert (len(kept), "curve" in kept, np.isnan(kept["nan"])) == (50, False, True)
    assert ledger(tmp_path)[0]["nodes"][0]["metrics"]["nan"] is None


@pytest.mark.parametrize("names", [NAMES, lambda k: NAMES.get(int(k)), lambda k: NAMES[int(k)]])
def test_only_named_keeps_out_a_banned_site_that_returns_under_a_new_id(api, names):
    records, asked = [], []
    strategy = api.ours.Trust(names=names, only_named=True, on_round=records.append)
    strategy.ban("Pisa")
    api.run(strategy, start(), [*Sites(), lambda w: asked.append(w) or STALLS], 2)
    assert (asked, {*records[-1].used}, records[-1].missing) == ([], {*"0123"}, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"only_named": True}, "needs names="),
        ({"shadow": "false"}, "shadow must be True or False"),
        ({"keep": 0}, "keep must be"),
    ],
)
def test_bad_arguments_are_refused(api, given, message):
    with pytest.raises(UsageError, match=message):
        api.ours.Trust(**given)


@pytest.mark.parametrize("inside", [False, True])
def test_shadow_mode_works_with_the_servers_present_privacy_wrapper(api, inside, monkeypatch):
    # Real grids return a list, which the oldest Flower's wrapper reads twice.
    lazy = Grid.send_and_receive
    monkeypatch.setattr(Grid, "send_and_receive", lambda *x, **k: [*lazy(*x, **k)])

    def private(strategy):
        return flowers(api, "DifferentialPrivacyServerSideFixedClipping")(strategy, 1e-9, 0.1, 5)

    def trained(strategy):
        return api.run(strategy, start(), [*Sites(lambda x: -10 * x, range(9))], 3)[0]

    expected = trained(private(api.flower.FedAvg()))
    if inside:
        ours = api.ours.Robust(private(api.flower.FedAvg()), "trust", shadow=True)
    else:
        ours = private(api.ours.Trust(shadow=True))
    assert trained(ours) == pytest.approx(expected, abs=1e-5)


def test_on_round_can_roll_back_to_a_numpy_integer(api, tmp_path):
    def react(record):
        sites.records.append(record)
        if len(sites.records) == 3:
            sites.strategy.rollback(np.int64(1))

    (sites := Sites()).run(api, 5, folder=tmp_path, on_round=react)
    assert [record.round for record in sites.records[:5]] == [1, 2, 3, 2, 3]


def test_a_rollback_from_a_runs_first_round_does_not_stop_it_if_that_was_skipped(api, tmp_path):
    def react(record):
        seen.append(record.round)
        if record.kept:
            strategy.rollback(4)

    (sites := Sites()).run(api, 5, folder=tmp_path)
    seen, strategy = [], api.ours.Trust(folder=tmp_path, on_round=react)
    api.run(strategy, start(), [lambda w, k=k: k(w) if seen else FAILS for k in sites], 8)
    assert seen[:3] == [6, 5, 6]


def test_a_rollback_forgets_the_model_that_was_refused(api, tmp_path):
    (sites := Sites()).run(api, 2, folder=tmp_path)
    ours = sites.strategy.coordinator
    refused, put_back = ours.model.tensors, []
    ours.model.go_back({"0": start()[0]})
    ours.rollback(2)
    ours.set_model(refused, put_back.append)
    assert (ours.model.tensors, put_back) == (refused, [])


def test_a_wrong_name_in_apart_is_refused_before_training_on_a_second_try_too(api):
    strategy = api.ours.CWTM(1, apart="nowhere")
    for _ in range(2):
        with pytest.raises(UsageError, match="nowhere"):
            api.run(strategy, start(), [lambda w: pytest.fail("a site was asked")] * 5, 1)
