"""Federations of honest sites: the keys that make a site unusual, and the exam's report."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.linalg import norm
from numpy.testing import assert_allclose

from fedro_flwr import lab
from fedro_flwr.compose.app import requests_of
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import report
from fedro_flwr.settings import Part
from fedro_flwr.simulation.engine import build_task
from fedro_flwr.store.identity import cell_name
from tests.simulation.running import run_in, settings, simulate

SITES = {"n": 3, "f": 0, "fhat": 0, "examples": 300}
TRUST = {"strategy": "trust", "fhat": "auto", "validation_size": 0, "weights": "declared"}
SEEN = []


def watching(updates, fhat, context):
    SEEN.append(dict(zip(context.ids, updates.copy(), strict=True)))
    return updates.mean(axis=0)


def updates_seen(**given):
    """For each round, the updates by their senders."""
    SEEN.clear()
    simulate(strategy=f"{__name__}.watching", **SITES | given)
    return [*SEEN]


def test_a_site_joins_late_and_comes_back_under_a_new_id():
    ids = [set(each) for each in updates_seen(joins=3, reconnects=4, rounds=5)]
    assert ids[:3] == [{"0", "2"}, {"0", "2"}, {"0", "1", "2"}]
    assert ids[3] == ids[4] > {"0", "2"} and "1" not in ids[3]


def test_copies_hold_the_same_examples():
    a, b, c = (shard.indices for shard in build_task(settings(**SITES, copies=2)).shards)
    assert a.tolist() == b.tolist() and not set(a) & set(c)


def test_a_workload_is_so_many_more_passes():
    given = {"local_epochs": 1, "batch_size": 10, "lr": 1e-4, "rounds": 1}
    (usual,), (busy,) = updates_seen(**given), updates_seen(**given, workloads=(1, 4))
    assert [norm(busy[k]) / norm(usual[k]) for k in "012"] == pytest.approx([1, 4, 1], rel=0.1)


def test_each_site_adds_noise_of_its_own():
    (plain,), (noisy,) = updates_seen(rounds=1), updates_seen(rounds=1, update_noise=0.1)
    noises = [noisy[k] - plain[k] for k in "012"]
    assert_allclose(np.cov(noises), 0.01 * np.eye(3), atol=1e-3)


def test_one_sites_images_are_transposed_and_scored_apart():
    plain, lone = (build_task(settings(**SITES, lone_images=x)) for x in (False, True))
    for k, (a, b) in enumerate(zip(plain.shards, lone.shards, strict=True)):
        x, y = a.examples().x, b.examples().x
        assert torch.equal(x.transpose(1, 2) if k == 1 else x, y)
    given = SITES | {"alpha": 100, "lone_images": True, "pretrain": 300, "lr": 0.1}
    first, *_, last = simulate(**given, strategy="mean", rounds=30).rows
    assert first["accuracy"] > 0.8 > 0.4 > first["lone_accuracy"]
    assert last["lone_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("warmup", {1: 0.001, 7: 1, 20: 1}),
        ("cosine", {1: 1, 11: 0.5, 20: (1 + np.cos(0.95 * np.pi)) / 2}),
        ("restarts", {1: 1, 6: 0.5, 11: 1, 16: 0.5}),
    ],
)
def test_schedules(schedule, factors):
    rows = simulate(**SITES, schedule=schedule, lr=0.1, rounds=20, local_steps=1).rows
    assert {t: rows[t]["lr"] / 0.1 for t in factors} == pytest.approx(factors)


def test_a_run_starts_from_the_model_of_another(tmp_path):
    first = lab.run(**SITES, rounds=10, out=tmp_path / "first")
    second = lab.run(**SITES, rounds=1, start=tmp_path / "first", seed=1)
    assert second.rounds.loss.iloc[0] == pytest.approx(first.rounds.loss.iloc[-1])
    with pytest.raises(UsageError, match="must be the folder of a finished run"):
        lab.run(**SITES, start=tmp_path)
    with pytest.raises(UsageError, match="first"):
        lab.run(**SITES, start=tmp_path / "first", **{"model.hidden": 7})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"copies": 4}, "at most the 3 honest clients"),
        ({"n": 1, "joins": 2}, "need two honest clients"),
        ({"workloads": [1, 2]}, "set local_epochs="),
        ({"f": 1, "attack_start": 3, "attack_stop": 2}, "is before attack_start=3"),
        ({"data": "quadratic", "start": "."}, "must be the folder of a finished run"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(given, message):
    with pytest.raises(UsageError, match=message):
        lab.run(**SITES | given)


def test_a_sleeper_passes_for_a_large_site_and_then_reverses():
    given = {"f": 1, "fhat": 1, "local_steps": 1, "rounds": 2, "lr": 1e-4, "batch_size": None}
    honest = updates_seen(**given, attack="none")
    sleeper = Part("sleeper", {"wake": 2})
    asleep, awake = (each["2"] for each in updates_seen(**given, attack=sleeper))
    assert_allclose(asleep, 5 * honest[0]["2"], atol=1e-6)
    assert_allclose(awake, -5 * honest[1]["2"], atol=1e-5)


def test_the_sites_undo_a_strike_in_the_last_round_and_the_run_resumes_to_the_bit(tmp_path):
    given = TRUST | {"n": 5, "f": 1, "optimizer": "adam", "lr": 0.01, "rounds": 15}
    given |= {"attack": "strike", "attack_start": 15, "checkpoint_seconds": 0.0}
    run_in(tmp_path / "broken", settings(**given), stop_after=14)
    broken, whole = (run_in(tmp_path / name, settings(**given)) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds
    assert [row["undone"] for row in whole.rounds[1:]] == [0] * 14 + [1]
    unchecked = simulate(**given, evaluate=0).result
    assert unchecked["loss"] > 1.2 * whole.result["loss"]


def test_the_report_measures_each_rule_from_fedavg(tmp_path, monkeypatch):
    monkeypatch.setattr("fedro_flwr.reporting.figures.charts", lambda *given, **more: ())  # slow
    cases = "hydra.sweeper.cases=['sizes=equal,giant','lone_class=1 alpha=3']"
    words = "experiment=honest data=digits examples=600 seed=0 rounds=8 strategy=trust,cwmed"
    requests, invalid = requests_of([*words.split(), cases], {})
    assert not invalid
    runs = [run_in(tmp_path / cell_name(x.settings.identity()), x.settings) for x in requests]
    report(tmp_path)
    summary = pd.read_csv(tmp_path / "table.csv").dropna(subset="rule").set_index("rule")

    def gaps(rule, metric):
        def by_case(name):
            own = (run for run in runs if run.settings["strategy"] == name)
            scores = {(r.settings["sizes"], r.settings["alpha"]): r.measured(metric) for r in own}
            return 100 * pd.Series(scores, dtype=float)

        return by_case("oracle") - by_case(rule)

    for rule in ("trust", "cwmed"):
        line, behind = summary.loc[rule], gaps(rule, "accuracy")
        assert line["within a point"] == f"{(behind <= 1).sum()} of 3"
        assert line["worst case"] == pytest.approx(behind.max(), abs=1e-3)
        assert line["unusual site"] == pytest.approx(gaps(rule, "lone_recall").max(), abs=1e-3)
    assert summary.loc["cwmed", "unusual site"] > 10 + summary.loc["trust", "unusual site"]


def test_every_case_of_the_exam_is_valid():
    requests, invalid = requests_of(["experiment=honest", "data=digits", "seed=0"], {})
    assert not invalid and len(requests) == 2 * 37
