"""The red team from start to end, on the Ray that these tests share."""

import json
import shlex
from statistics import fmean

import numpy as np
import pytest

from fedro_flwr import lab
from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.commands import redteam
from fedro_flwr.errors import UsageError
from fedro_flwr.search.runs import Runs
from tests.data.tables import patients

KEYS = ["n=5", "f=1", "fhat=1", "rounds=4", "local_steps=2", "lr=0.1", "device=cpu"]
KEYS += ["resources.max_cpus=1", "checkpoint_seconds=0", "strategy=cwtm"]


def verdict(out):
    return json.loads((out / "redteam.json").read_text())


@pytest.fixture(scope="module")
def searched(cluster, tmp_path_factory):
    """A search that is interrupted among its trials, and then goes on."""
    out, end, played = tmp_path_factory.mktemp("redteam"), Runs._end, []

    def note(runs, trial, outcome):
        end(runs, trial, outcome)
        played.append(trial.label)
        if len(played) == 44:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runs, "_end", note)
        assert redteam.main([*KEYS, "trials=20", f"out={out}"]) == 130
        assert not (out / "redteam.json").exists()
        assert redteam.main([*KEYS, "trials=20", f"out={out}"]) == 0
    attacks = [label for label in played if "oracle" not in label]
    assert len(attacks) == len({*attacks})
    return out


def test_the_figures_are_those_of_plain_runs_on_unseen_seeds(searched):
    found = verdict(searched)
    assert (found["trials"], found["seeds"]) == (20, [2, 3, 4])

    def replayed(*words):
        runs = (lab.run(*words, experiment=searched / "worst.yaml", seed=k) for k in (2, 3, 4))
        return fmean(run.accuracy for run in runs)

    assert found["worst_accuracy"] == pytest.approx(replayed(), abs=0.003)
    assert found["oracle_accuracy"] == pytest.approx(replayed("strategy=oracle"), abs=0.003)
    assert found["worst_accuracy"] <= found["confirmed"]["named"]["mean"] < found["oracle_accuracy"]


def test_a_finished_search_needs_no_ray_and_says_what_it_found(searched, monkeypatch, capsys):
    monkeypatch.delattr(ActorPool, "start")
    before = verdict(searched)
    found = lab.redteam(*KEYS, trials=20, out=searched)
    assert {"format": 2} | found.summary == before == verdict(searched)
    assert (found.tried.kind == "composed").sum() == 20
    out = " ".join(capsys.readouterr().out.split())
    assert found.description in out
    assert f"{found.worst_accuracy:.2%} {found.oracle_accuracy:.2%}" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("alpha=0.1", "holds a search with another alpha"),
        ("trials=0", "trials must be a whole number of at least 1"),
        ("trials=many", "trials must be a whole number"),
        ("trials=5000", "trials can be at most 2,000"),
        ("-m", "one experiment"),
        ("dry_run=true", "no dry_run"),
    ],
)
def test_mistakes_get_one_line_and_harm_nothing(searched, words, message, capsys):
    before = verdict(searched)
    assert redteam.main([*KEYS, f"out={searched}", *shlex.split(words)]) == 2
    assert message in capsys.readouterr().err
    assert verdict(searched) == before


def test_a_damaged_journal_and_a_strangers_files_are_refused(tmp_path):
    (tmp_path / "worst.yaml").write_text("mine")
    with pytest.raises(UsageError, match="of something else"):
        lab.redteam(*KEYS, out=tmp_path)
    (tmp_path / "journal.json").write_text('{"format": 1, "poi')
    with pytest.raises(UsageError, match=r"journal.json is damaged.*overwrite=true"):
        lab.redteam(*KEYS, out=tmp_path)


def test_a_users_rule_on_a_regression_table_and_the_attacks_that_crash_it(cluster, tmp_path):
    def touchy(updates, fhat):
        if len(updates) < 5:
            raise ArithmeticError("somebody is missing")
        if abs(updates).max() > 1e6:
            return updates[0] * np.nan
        return np.median(updates, axis=0)

    keys = {"data": patients(), "data.label": "Cost", "data.client": "Site", "out": tmp_path}
    keys |= {"attack": "negated", "attack.factor": 1e12, "lr": 0.01}
    found = lab.redteam(*KEYS[:-1], strategy=touchy, trials=2, **keys)
    assert (found.tried.status[0], found.tried.final[0] < 0.1) == ("frozen", True)
    assert "ended in an error" in repr(found)
    assert (found.worst_accuracy, found.summary["metric"]) == (None, "r2")
    assert found.summary["worst"] < found.summary["oracle"]
    assert {"nan", "silent"} <= {*found.tried.attack[found.tried.status == "failed"]}
    assert "somebody is missing" in found.summary["warnings"][0]

    with pytest.raises(UsageError, match="fails without any attack: ZeroDivisionError"):
        lab.redteam(*KEYS[:-1], strategy=lambda updates, fhat: 1 / 0, overwrite=True, **keys)
    assert verdict(tmp_path) == {"format": 2} | found.summary
