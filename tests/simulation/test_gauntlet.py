"""What the gauntlet needs of a simulation, and its report."""

import numpy as np
import pandas as pd
import pytest

from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr.commands import sweep
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.reporting import report
from fedro_flwr.simulation.engine import build_task
from fedro_flwr.store.checkpoint import Checkpoint
from fedro_flwr.store.identity import cell_name
from fedro_flwr.tasks.evaluation import gradient, validation_loss
from tests.simulation.running import run_in, settings, simulate

SMALL = {"n": 7, "f": 2, "fhat": 2, "local_steps": 2}


def column(progress, name):
    return [row[name] for row in progress.rows[1:]]


def test_the_attack_rests_and_returns_and_the_oracle_knows_when():
    given = {"strategy": "oracle", "attack_start": 2, "attack_period": 2, "rounds": 8}
    shares = column(simulate(**SMALL, **given), "byzantine_share")
    assert shares == pytest.approx([2 / 7] * 3 + [0, 0] + [2 / 7] * 2 + [0])


def test_the_oracle_does_the_same_under_any_attack():
    variants = [{"attack": "nan"}, {"attack": "ipm", "attack_noise": 1.0, "attack_rename": 1}]
    a, b = (simulate(**SMALL, strategy="oracle", rounds=3, **each) for each in variants)
    assert a.model == b.model


def test_trust_remembers_renamed_attackers_and_resumes_to_the_bit(tmp_path):
    given = {"strategy": "trust", "attack": "chameleon", "attack_rename": 2, "attack_noise": 0.25}
    chosen = settings(**SMALL | {"fhat": "auto"}, **given, rounds=8, checkpoint_seconds=0.0)
    run_in(tmp_path / "broken", chosen, stop_after=3)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert broken.rounds == whole.rounds
    assert {row["undone"] for row in whole.rounds[1:]} <= {0, 1}
    sites = Checkpoint.read(whole.path).state["server"]["history"]["sites"]
    assert sorted(map(int, sites["ids"])) == [*range(7), 12, 13, 19, 20, 26, 27]


def test_held_out_examples_are_even_by_class_and_the_same_for_every_rule():
    tasks = [build_task(settings(strategy=r, hold_out=True)) for r in ("trust", "fltrust", "cwtm")]
    for task in tasks:
        assert np.bincount(task.validation.examples().y).tolist() == [10] * 10
        shards = np.array([shard.indices for shard in task.shards])
        assert not np.isin(task.validation.indices, shards).any()
        assert np.array_equal(shards, [shard.indices for shard in tasks[0].shards])


def test_the_attackers_gradient_is_the_slope_of_the_servers_loss():
    task = build_task(settings(hold_out=True))
    w, loss = get_arrays(task.model), validation_loss(task)
    slope = gradient(task, w, task.validation)
    up, down = (loss(unflatten(flatten(w) + step * slope, w)) for step in (1e-3, -1e-3))
    assert (up - down) / 2e-3 == pytest.approx(slope @ slope, rel=0.01)


@pytest.mark.parametrize("rule", ["fltrust", "fedgreed", "trust"])
def test_a_server_with_data_withstands_what_ruins_the_mean(rule):
    progress = simulate(**SMALL | {"fhat": "auto"}, strategy=rule, rounds=15, lr=0.05)
    assert progress.result["accuracy"] > 0.6


def cautious(updates, fhat, context):
    return min([np.median(updates, axis=0), 0 * updates[0]], key=context.loss)


def test_the_gauntlet_measures_a_users_rule_from_the_oracle(command, tmp_path, monkeypatch):
    cells = {}

    def plan(requests, invalid):
        assert not invalid
        cells.update({cell_name(each.settings.identity()): each.settings for each in requests})

    monkeypatch.setattr(sweep, "sweep", plan)
    rules = f"strategy=trust,{__name__}.cautious"
    keys = "attack=sign_flip data=digits n=5 f=1 rounds=4 local_steps=1 seed=0"
    assert command(f"experiment=gauntlet {rules} {keys}")[0] == 0
    assert all(each.hold_out for each in cells.values())
    runs = [run_in(tmp_path / name, each) for name, each in cells.items()]
    report(tmp_path)

    def accuracy(**wanted):
        return [100 * r.result["accuracy"] for r in runs if wanted.items() <= r.settings.items()]

    table = pd.read_csv(tmp_path / "table.csv").set_index("rule")
    gaps = [
        accuracy(strategy="oracle", attack="sign_flip", **schedule)[0] - own
        for schedule in (
            {"attack_start": start, "attack_period": period}
            for start, period in ((1, None), (1, 10), (2, None))
        )
        for own in accuracy(strategy="trust", **schedule)
    ]
    assert len(gaps) == 5
    assert table.loc["trust", "most behind"] == pytest.approx(max(gaps), abs=1e-3)
    assert table.loc["trust", "worst case"] == pytest.approx(
        min(accuracy(strategy="trust")), abs=1e-3
    )
    assert [table.loc["the server alone", "worst case"]] == pytest.approx(accuracy(n=1), abs=1e-3)
    assert table.loc[f"{__name__}.cautious", "attacks"] == "5 of 5"
    assert (tmp_path / "figures" / "votes.png").exists()


def test_trust_keeps_the_classes_that_only_one_honest_client_holds():
    sorted_digits = {"partition": "sorted", "n": 10, "f": 0, "attack": "none"}
    training = {"rounds": 150, "eval_every": 150, "local_steps": 1, "lr": 0.5, "momentum": 0.9}
    progress = simulate(strategy="trust", fhat="auto", **sorted_digits, **training)
    assert column(progress, "accuracy")[-1] > 0.85
