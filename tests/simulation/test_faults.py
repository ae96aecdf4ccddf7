"""Small federations with ordinary faults: what each site does, and the report."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.functional import cross_entropy

from fedro_flwr._util.flat import flatten
from fedro_flwr.compose.app import compose, requests_of
from fedro_flwr.data.images.decoded import image_records, shrunk
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.reporting import report
from fedro_flwr.reporting.exams import Faults
from fedro_flwr.settings import ReportOptions
from fedro_flwr.settings.metrics import ACCURACY
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task, local_sgd
from fedro_flwr.store.identity import cell_name
from fedro_flwr.training.local import draw_plan
from tests.data.tables import patients
from tests.reporting.folders import outcome
from tests.simulation.running import run_in, settings, simulate

SITES = {"n": 3, "f": 1, "fhat": 1, "examples": 90, "local_steps": 1, "batch_size": None}
SEEN = []


def watching(updates, fhat, context):
    order = np.argsort(context.ids)
    SEEN.append((context.w, updates[order], context.weights[order]))
    return updates[order][:2].mean(axis=0)


def rounds_seen(**given):
    SEEN.clear()
    simulate(strategy=f"{__name__}.watching", **given)
    return SEEN


@pytest.mark.parametrize(
    ("fault", "x_of", "y_of", "factor"),
    [
        ("none", None, None, 1),
        ("wrong_labels", None, lambda y: (y + 1) % 10, 1),
        ("unscaled", lambda x: 100 * x + 100, None, 1),
        ("big_step", None, None, 100),
        ("negated", None, None, -1),
        ("stale", None, None, 1),
    ],
)
def test_the_broken_site_sends_what_plain_torch_makes_of_its_fault(fault, x_of, y_of, factor):
    seen = rounds_seen(**SITES, attack=fault, rounds=4, attack_start=2)
    task = build_task(settings(**SITES))
    x, y = task.shards[2].examples().batch(slice(None))
    w, updates, _ = seen[3]
    start = seen[1][0] if fault == "stale" else w
    torch.nn.utils.vector_to_parameters(torch.tensor(start), task.model.parameters())
    loss = cross_entropy(task.model(x_of(x) if x_of else x), y_of(y) if y_of else y)
    slope = flatten([g.numpy() for g in torch.autograd.grad(loss, [*task.model.parameters()])])
    assert_allclose(updates[2], start - 0.01 * factor * slope - w, atol=2e-6)


def test_a_stale_site_resumes_to_the_bit(tmp_path):
    chosen = settings(**SITES, attack="stale", rounds=4, checkpoint_seconds=0.0)
    run_in(tmp_path / "broken", chosen, stop_after=2)
    assert run_in(tmp_path / "broken", chosen).rounds == run_in(tmp_path / "whole", chosen).rounds


@pytest.mark.parametrize(
    ("sizes", "shares"), [("falling", [20, 4.47, 2.11, 1, 9.46]), ("giant", [60, 3, 2, 1, 4])]
)
def test_the_last_site_is_the_second_largest(sizes, shares):
    shards = build_task(settings(n=5, f=1, sizes=sizes, examples=1000)).shards
    assert_allclose([len(s.indices) for s in shards], 1000 * np.divide(shares, sum(shares)), atol=5)
    assert len({k for shard in shards for k in shard.indices}) == sum(
        len(s.indices) for s in shards
    )


def test_one_site_alone_holds_a_class_and_its_recall_is_reported():
    given = {"n": 4, "f": 0, "fhat": 0, "lone_class": 3, "examples": 400, "lr": 0.1}
    result = simulate(**given, rounds=20).result
    assert [counts[3] for counts in result["class_counts"]] == [0, 50, 0, 0]
    assert result["client_sizes"] == [100] * 4
    assert result["lone_recall"] == result["class_accuracy"][3] > 0.5
    with pytest.raises(UsageError, match="lone_class=10 has no examples; the last class is 9"):
        simulate(**given | {"lone_class": 10})


def test_each_site_makes_whole_passes_over_its_own_examples_stacked_or_not():
    s = settings(n=4, f=0, local_epochs=2, sizes="falling", examples=500)
    task = build_task(s)
    for shard in task.shards:
        drawn = draw_plan([shard], local_sgd(s, task), [(1, 0)])[..., 0].flatten().numpy()
        passes, rest = np.split(drawn, [2 * len(shard.indices)])
        assert sorted(passes) == sorted([*shard.indices] * 2)
        assert len(rest) < 32

    def trained(stack):
        equal = settings(n=3, f=0, local_epochs=1, examples=300, stack=stack)
        task = build_task(equal)
        results = LocalEngine(equal, task).train(1, get_arrays(task.model), [*map(Order, range(3))])
        return [flatten(each.arrays) for each in results]

    assert_allclose(trained(True), trained(False), atol=1e-6)


def test_honest_sites_drop_out_as_often_as_asked_and_alike_under_every_rule():
    given = {"n": 20, "f": 2, "fhat": 2, "availability": 0.7, "rounds": 30, "local_steps": 1}
    a, b = (simulate(**given, strategy=rule).rows[1:] for rule in ("cwtm", "oracle"))
    assert [row["missing"] for row in a] == [row["missing"] for row in b]
    assert np.mean([row["missing"] for row in a]) == pytest.approx(0.3 * 18, abs=1)
    assert {row["fhat"] for row in a} == {2}


def test_the_simulated_server_takes_silence_as_a_deployed_one_does():
    assert compose(["attack=silent"]).missing == "honest"
    result = simulate(**SITES, attack="silent", attack_start=3, rounds=9).result
    assert (result["status"], result["skipped_rounds"]) == ("finished", 7)


def test_attackers_can_lie_about_their_size_and_the_server_caps_it():
    given = SITES | {"n": 5, "examples": 100, "attack": "ipm", "attack_start": 2, "rounds": 2}
    before, after = (each[2] for each in rounds_seen(**given, weights="declared", attack_claim=50))
    assert before.tolist() == [before[0]] * 5
    assert after[4] / after.sum() == pytest.approx((1 / 5 + 1 / 2) / 2)


def play(out, *words, **keys):
    requests, invalid = requests_of(["experiment=faults", "seed=0", "rounds=3", *words], keys)
    assert not invalid
    cells = {cell_name(each.settings.identity()): each.settings for each in requests}
    return [run_in(out / name, each) for name, each in cells.items()]


def test_the_report_measures_each_rule_from_fedavg_over_the_sound_sites(tmp_path):
    runs = play(tmp_path, "data=digits", "strategy=cwtm", "n=3", "examples=300", "lr=0.1")
    report(tmp_path)
    table = pd.read_csv(tmp_path / "table.csv")

    def behind(metric, faulty):
        def case(run):
            keys = "attack", "sizes", "lone_class", "availability"
            return tuple(run.settings[key] for key in keys)

        oracles = {case(r): r.measured(metric) for r in runs if r.settings["strategy"] == "oracle"}
        own = [
            r for r in runs if r.settings["strategy"] == "cwtm" and r.measured(metric) is not None
        ]
        own = [r for r in own if (r.settings["attack"] != "none") in faulty]
        return pytest.approx(
            100 * max(oracles[case(r)] - r.measured(metric) for r in own), abs=1e-3
        )

    summary = table.dropna(subset="rule").set_index("rule")
    assert summary.loc["FedAvg", "no fault"] == 0
    assert summary.loc["cwtm", "no fault"] == behind("accuracy", [False])
    assert summary.loc["cwtm", "one broken site"] == behind("accuracy", [True])
    assert summary.loc["cwtm", "lone class's recall"] == behind("lone_recall", [False, True])
    assert {"3 sites, big step", "3 sites, giant sizes", "3 sites, wrong labels, lone class 1"} <= {
        *table.attack
    }


@pytest.mark.parametrize("label", ["Outcome", "Cost"])
def test_the_faults_work_on_a_table_with_its_own_sites(tmp_path, label, monkeypatch):
    monkeypatch.setattr("fedro_flwr.reporting.figures.charts", lambda *given, **more: ())  # slow
    words = f"data.label={label}", "data.client=Site", "strategy=cwtm"
    runs = play(tmp_path, *words, data=patients())
    assert {(run.settings["n"], run.status) for run in runs} <= {(5, "finished"), (5, "diverged")}
    assert len(runs) == 3 * 8
    report(tmp_path)
    assert "Ordinary faults" in (tmp_path / "table.md").read_text("utf-8")


def test_smaller_images_are_means_of_blocks():
    x = np.random.default_rng(0).integers(256, size=(2, 4, 4, 3), dtype=np.uint8)
    images = image_records(x, np.zeros(2), None, ("a",), {})
    pooled = torch.nn.functional.avg_pool2d(torch.tensor(x).permute(0, 3, 1, 2).double(), 2)
    assert_allclose(shrunk(images, 2).x, pooled.permute(0, 2, 3, 1), atol=0.5)
    with pytest.raises(UsageError, match="must divide 4"):
        shrunk(images, 3)


def test_under_local_epochs_fltrusts_server_goes_as_far_as_the_sites():
    given = {"strategy": "fltrust", "fhat": "auto", "n": 3, "f": 0, "examples": 960, "rounds": 3}
    by_epochs, by_steps = (
        simulate(**given, **x) for x in ({"local_epochs": 1}, {"local_steps": 10})
    )
    assert by_epochs.result["loss"] == pytest.approx(by_steps.result["loss"], rel=1e-4)


def test_a_rule_that_lacks_a_case_is_not_the_best_and_its_lr_is_chosen_without_a_fault():
    by_lr = {0.01: (0.8, 0.8, 0.8), 0.1: (0.85, 0.3, 0.7)}
    results = {"oracle": dict.fromkeys(by_lr, (0.9,) * 3), "cwtm": by_lr}
    results["krum"] = dict.fromkeys(by_lr, (0.89, None, 0.89))
    runs = [
        outcome(x or 0, "finished" if x else "failed", strategy=rule, lr=lr, attack=fault)
        for rule in results
        for lr, row in results[rule].items()
        for fault, x in zip(("none", "big_step", "stale"), row, strict=True)
    ]
    exam = Faults(runs, ACCURACY, ReportOptions())
    (grid,) = exam.grid().tables
    table = exam.summary(grid)
    columns = ["rule", "one broken site", "cases"]
    assert table.sheet[columns].to_numpy().tolist() == [
        ["cwtm", 60, "3 of 3"],
        ["krum", 1, "2 of 3"],
    ]
    assert not table.entries["one broken site"][1].best
