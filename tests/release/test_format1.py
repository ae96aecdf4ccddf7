"""Folders of format 1 open, resume and report. Never regenerate one."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from fedro_flwr.reporting import report

STORED = Path(__file__).with_name("format1")
SMALL = "n=5 f=1 fhat=1 device=cpu"
SHORT = f"{SMALL} local_steps=1 lr=0.05"
SWEEP = f"-m {SHORT} rounds=2 fhat=1,2 model.hidden=2 partition=iid alpha=0.1,10 out=sweep"

# Each run's command, and the test loss (or w) of round 4 when the release itself continued it.
RUNS = {
    "stateful": (
        f"{SMALL} sample=4 strategy=centered_clipping momentum=0.9 output=random model.hidden=2",
        2.475083351135254,
    ),
    "frozen": (
        f"{SHORT} model._target_=tests.release.own.frozen_first strategy=centered_clipping "
        "attack=sign_flip output=random",
        2.428532123565674,
    ),
    "quadratic": (
        f"{SMALL} data=quadratic strategy._target_=tests.release.own.midrange",
        -0.5835982076905013,
    ),
}


@pytest.fixture(autouse=True)
def _copies(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def lines(file):
    return list(csv.DictReader(Path(file).read_text("utf-8").splitlines()))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_reused_reported_and_continued(command, name):
    line, expected = RUNS[name]
    assert "ended already" in command(f"{line} rounds=2 out={name}")[1]
    report(name)
    assert [row["status"] for row in lines(f"{name}/results.csv")] == ["finished"]

    status, out, _ = command(f"{line} rounds=4 out={name}")
    assert (status, "Resumed" in out) == (0, True)
    rounds = lines(f"{name}/rounds.csv")
    for now, then in zip(rounds[:3], lines(STORED / name / "rounds.csv"), strict=True):
        assert now == dict.fromkeys(now, "") | then  # a new column is empty in the old rounds
    assert float(list(rounds[4].values())[1]) == pytest.approx(expected, rel=1e-5)


def test_a_sweep_is_reused_and_reported_as_it_was(command):
    cells = sorted(Path("sweep").glob("*/result.json"))
    status, out, _ = command(SWEEP)
    assert (status, "done already" in out, "Ray" in out, "Stored" in out) == (0, True, False, True)
    assert sorted(Path("sweep").glob("*/result.json")) == cells
    assert all(json.loads(cell.read_text())["format"] == 1 for cell in cells)
    assert Path("sweep/table.csv").read_text() == Path("reported/table.csv").read_text()
    now, then = (pd.read_csv(f"{each}/results.csv", dtype=str) for each in ("sweep", "reported"))
    assert now[then.columns].equals(then)  # a new key is one more column


def test_a_rule_goes_on_with_its_memory(command):
    command(f"{RUNS['frozen'][0]} rounds=4 out=frozen")
    assert float(lines("frozen/rounds.csv")[4]["error_ratio"]) == pytest.approx(0.090325, rel=1e-4)


def test_a_new_seed_joins_cells_that_kept_a_key_without_effect(command):
    for cell in Path("sweep").glob("*-alpha10*"):
        shutil.rmtree(cell)
    command(f"{SWEEP} seed=1 hydra/launcher=basic")
    report("sweep")
    assert "mean of 2 seeds" in Path("sweep/table.md").read_text("utf-8")


def test_a_step_size_that_has_since_been_corrected_is_named(command):
    config = Path("quadratic/config.yaml")
    stored = yaml.safe_load(config.read_text())
    stored["settings"] |= {"sample": 4, "schedule": "theorem5"}
    config.write_text(yaml.safe_dump(stored, sort_keys=False))
    assert "step size was set for all n clients" in report("quadratic").read_text("utf-8")


def test_a_run_of_a_rule_that_is_gone_is_still_reported(tmp_path):
    report(tmp_path / "auto")
    (row,) = lines(tmp_path / "auto/results.csv")
    assert (row["strategy"], row["status"]) == ("auto", "finished")
