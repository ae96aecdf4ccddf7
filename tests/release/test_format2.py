"""Folders of format 2 open, resume and report. Never regenerate one."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedro_flwr.data import own, records
from fedro_flwr.reporting import report
from fedro_flwr.tasks.loading import forget_data

STORED = Path(__file__).with_name("format2")
SHORT = "n=5 f=1 fhat=1 device=cpu local_steps=1 lr=0.05 model.hidden=2"
TABLE = "data=table data.root=patients.csv data.label=outcome data.client=site"

# Each run's command, and the test loss of round 4 when the release itself continued it.
RUNS = {
    "optimiser": (
        f"{SHORT} strategy=centered_clipping server=adam attack=rop momentum=0.9 sizes=lognormal "
        "weights=size",
        2.4842527,
    ),
    "own": (
        f"{SHORT} strategy=tests.release.own.smoothed attack=tests.release.own.drift",
        2.4739325,
    ),
    "silent": (f"{SHORT} fhat=2 attack=silent missing=byzantine", 2.4708307),
    "table": (f"{TABLE} f=1 fhat=1 device=cpu model.hidden=2", 0.6926913),
}


@pytest.fixture(autouse=True)
def _copies(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_reused_and_continued(command, name):
    line, expected = RUNS[name]
    assert "ended already" in command(f"{line} rounds=2 out={name}")[1]
    status, out, _ = command(f"{line} rounds=4 out={name}")
    assert (status, "Resumed" in out) == (0, True)
    now, then = (pd.read_csv(each / name / "rounds.csv") for each in (Path(), STORED))
    pd.testing.assert_frame_equal(now.loc[:2, then.columns], then)
    assert now.loss[4] == pytest.approx(expected, rel=1e-5)


def test_a_run_of_trust_goes_on_under_todays_rule(command):
    line = f"{SHORT} strategy=trust validation_size=10 attack=ipm sample=4 out=trust"
    assert "holds a run with weights=equal, not declared" in command(f"{line} rounds=2")[2]
    assert "ended already" in command(f"{line} weights=equal rounds=2")[1]
    assert "Resumed" in command(f"{line} weights=equal rounds=4")[1]
    now, then = (pd.read_csv(each / "trust/rounds.csv") for each in (Path(), STORED))
    pd.testing.assert_frame_equal(now.loc[:2, then.columns], then)
    assert now.loss[4] < now.loss[2]


def test_a_run_of_a_rule_and_an_attack_that_are_gone_is_still_reported(tmp_path):
    report(tmp_path / "auto")
    (row,) = pd.read_csv(tmp_path / "auto/results.csv").itertuples()
    assert (row.strategy, row.attack, row.status) == ("auto", "noisy_opt_ipm", "finished")


def test_a_run_that_met_silence_names_the_key_whose_default_has_changed(command):
    status, _, error = command(f"{SHORT} fhat=2 attack=silent rounds=2 out=silent")
    assert (status, "holds a run with missing=byzantine, not honest" in error) == (2, True)


def test_a_sweep_is_reused_and_reported_as_it_was(command):
    grid = "fhat=1,2 rounds=2 attack=alie,silent missing=byzantine"
    status, out, _ = command(f"-m {SHORT} {grid} out=sweep")
    assert (status, "done already" in out, "Ray" in out) == (0, True, False)
    assert Path("sweep/table.csv").read_text() == Path("reported/table.csv").read_text()
    now, then = (pd.read_csv(f"{each}/results.csv", dtype=str) for each in ("sweep", "reported"))
    then["partition"] = "dirichlet_in_turns"  # That is today's name for the partition that it had.
    assert now[then.columns].equals(then)  # a new key is one more column


def test_a_servers_folder_is_reported(tmp_path, capsys):
    report(tmp_path / "server/trust")
    out = capsys.readouterr().out
    assert re.search(r"^site 6 .* (ff|ss)$", out, re.MULTILINE)
    assert "rounds up to 2 were recorded by a release that raised no alerts" in out


def test_a_run_whose_table_is_read_differently_today_stays_as_it_is(command, monkeypatch):
    monkeypatch.setattr(records, "_split", lambda y, owners, share: np.arange(len(y)) % 7 == 0)
    own._read.cache_clear()
    forget_data()
    status, _, error = command(f"{RUNS['table'][0]} rounds=4 out=table")
    own._read.cache_clear()
    forget_data()
    assert (status, "data are read differently" in error) == (2, True)
    assert Path("table/result.json").read_bytes() == (STORED / "table/result.json").read_bytes()
