"""Folders of format 3 open, resume and report. Never regenerate one."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fedro_flwr import lab
from fedro_flwr.compose.app import request_of
from fedro_flwr.reporting import report
from fedro_flwr.search.target import Target
from fedro_flwr.store.journal import Journal
from fedro_flwr.store.migrations import as_begun
from fedro_flwr.store.reading import Run

STORED = Path(__file__).with_name("format3")
SHORT = "n=5 f=1 fhat=1 device=cpu local_steps=1 lr=0.05"
TINY = f"{SHORT} model.hidden=2"
OWN = "tests.release.own"

# Each run's command, and the test loss of round 4 when the release itself continued it.
RUNS = {
    "skewed": (f"{TINY} alpha=0.1 strategy=krum_nnm sizes=lognormal", 2.4716177),
    "mimic": (f"{TINY} attack=mimic", 2.4653916),
    "own": (f"{SHORT} model={OWN}.frozen_first strategy={OWN}.smoothed", 2.4265294),
    "table": (
        "data=table data.root=patients.csv data.label=outcome data.client=site device=cpu "
        "model.hidden=2 attack=gaussian",
        0.6926913,
    ),
    "series": (
        "data=arrays data.root=series.npz data.layout=images n=3 f=0 fhat=0 device=cpu "
        "model.hidden=2",
        0.7064798,
    ),
}


@pytest.fixture(autouse=True)
def _copies(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_reused_and_continued_as_it_began(command, name):
    line, expected = RUNS[name]
    assert "ended already" in command(f"{line} rounds=2 out={name}")[1]
    for rounds in (3, 4):  # The second time, it has today's format.
        status, out, _ = command(f"{line} rounds={rounds} out={name}")
        assert (status, "Resumed" in out) == (0, True)
    now, then = (pd.read_csv(each / name / "rounds.csv") for each in (Path(), STORED))
    pd.testing.assert_frame_equal(now.loc[:1, then.columns], then[:2], check_dtype=False)
    assert now.loss[4] == pytest.approx(expected, rel=1e-6)


def test_a_replay_has_the_old_partition_and_overwrite_the_new_one(command):
    def counts(folder):
        return json.loads(Path(folder, "result.json").read_text())["class_counts"]

    line = f"{RUNS['skewed'][0]} rounds=2"
    assert "began with partition=dirichlet_in_turns" in command(f"{line} out=skewed")[2]
    for words in ("experiment=skewed out=replay", f"{line} out=new"):
        command(words)
    command(f"{line} out=skewed overwrite=true")
    assert counts("replay") == counts(STORED / "skewed") != counts("skewed") == counts("new")


def test_a_sweep_is_reused_and_its_cells_are_not_pooled_with_new_ones(command):
    line = f"-m {TINY} fhat=1,2 alpha=0.1 rounds=2 out=sweep"
    assert "done already" in command(line)[1]
    assert Path("sweep/table.csv").read_text() == Path("reported/table.csv").read_text()
    command(f"{line} seed=1 hydra/launcher=basic")
    report("sweep")
    table = Path("sweep/table.md").read_text("utf-8")
    assert ("in_turns" in table.replace("\\", ""), "2 seeds" in table) == (True, False)


def test_a_search_goes_on_with_its_partition_and_its_outcomes():
    words = "n=3 f=1 fhat=1 rounds=2 device=cpu local_steps=1 model.hidden=2"
    typed = request_of(words.split(), {}).typed
    with Journal.claim(Path("search"), Target.of(typed).settings, overwrite=False) as journal:
        target = Target.of(as_begun(typed, journal.settings.identity()))
        assert target.settings.partition == "dirichlet_in_turns"
        assert journal.outcome(target.under({"attack": "ipm"}, seed=0)).status == "finished"
        assert journal.outcome(target.under({"attack": "mimic"}, seed=0)) is None


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [("table", "patients.csv", 0.602725), ("series", "series.npz", 0.293828)],
)
def test_a_run_predicts_as_it_did(name, rows, first):
    assert lab.load_run(name).predict_proba(rows).iloc[0, 0] == pytest.approx(first, abs=1e-6)


def test_a_run_of_the_earlier_trust_says_that_todays_would_differ():
    assert "an earlier rule of the name trust" in Run.open("trust").corrections[0]
    assert not Run.open("skewed").corrections
