"""Whatever a stored file says, it chooses no code to import or call."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml

from fedro_flwr import lab
from fedro_flwr.commands import predict
from fedro_flwr.compose.app import compose
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import report
from fedro_flwr.store.journal import Journal

STORED = Path(__file__).parents[1] / "release/format3"
CALL = {"_target_": "os.mkdir", "path": "ran"}
ROWS = np.zeros((1, 8, 8), np.uint8)
EDITS = [
    {"model": "os.mkdir", "model.path": "ran"},
    {"model": "bait.anything"},
    {"model.hidden": CALL},
    {"model.hidden": [{"deep": CALL}]},
    {"model.hidden._target_": "bait.anything"},
    {"model.hidden[_target_]": "bait.anything"},
    {"model._target_": "bait.anything"},
    {"model.name": "bait.anything"},
    {"model": {"name": "bait.anything"}},
    {"model.hidden": "${oc.create:{_target_:bait.anything}}"},
    {"strategy": "bait.anything"},
    {"attack.variance": CALL},
    {"data": "bait.anything"},
    {"partition": "bait.anything"},
    {"partition": "bait.anything", "allow_code": True},
    {"experiment": "other.yaml"},
    {"hydra.callbacks.x": CALL},
    {"defaults": [{"override /model": "bait.anything"}]},
]


@pytest.fixture(autouse=True)
def _nothing_runs(tmp_path, monkeypatch):
    """The folder `ran` appears if the bait is imported, or the call is made."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("bait.py").write_text("import os\nos.mkdir('ran')\n")
    Path("other.yaml").write_text("model: bait.anything\n")
    shutil.copytree(STORED / "skewed", "run")
    yield
    assert not (tmp_path / "ran").exists()


def edit(changes):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["settings"] |= changes
    Path("run/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


@pytest.mark.parametrize("changes", EDITS, ids=str)
def test_an_edited_run_is_refused_by_a_replay_and_read_as_data(command, changes):
    edit(changes)
    for words in ("experiment=run", "experiment=run/config.yaml", "--config-path run"):
        assert command(f"{words} out=new")[0] == 2
    with suppress(UsageError):
        lab.load_run("run").predict(ROWS)
    np.savez("rows.npz", x=ROWS)
    predict.main(["run", "rows.npz"])


def test_a_report_imports_nothing():
    edit({"strategy": "bait.anything", "model": "bait.anything", "attack.variance": CALL})
    assert "bait.anything" in report("run").read_text("utf-8")


def test_a_run_cannot_pass_for_a_file_of_the_users_or_bring_configs_of_its_own(command):
    Path("run/strategy").mkdir()
    Path("run/strategy/krum_nnm.yaml").write_text("_target_: bait.anything\n")
    assert command("--config-path run rounds=1 out=new")[0] == 0
    Path("run/config.yaml").write_text("model: bait.anything\n")
    for words in ("experiment=run", "experiment=run/config.yaml", "--config-path run"):
        assert command(f"{words} out=other")[0] == 2


def test_a_searchs_trials_are_plain_values():
    shutil.copytree(STORED / "search", "search")
    journal = json.loads(Path("search/journal.json").read_text())
    journal["points"][0]["reach"] = CALL
    Path("search/journal.json").write_text(json.dumps(journal))
    with (
        pytest.raises(UsageError, match="damaged"),
        Journal.claim(Path("search"), compose(), False),
    ):
        pass


def test_the_user_names_the_code_again_or_allows_it(command):
    shutil.copytree(STORED / "own", "own")
    model, rule = "tests.release.own.frozen_first", "tests.release.own.smoothed"
    with pytest.raises(UsageError, match=f"as in model={model}, or add allow_code=true"):
        lab.load_run("own").predict(ROWS)
    for given in ({"model": model}, {"allow_code": True}):
        assert len(lab.load_run("own", **given).predict(ROWS)) == 1
    np.savez("rows.npz", x=ROWS)
    for words, status in (([], 2), ([f"model={model}"], 0), (["allow_code=true"], 0)):
        assert predict.main(["own", "rows.npz", *words]) == status
    assert f"call: strategy={rule}. If" in command(f"experiment=own model={model}")[2]
    for words in (f"model={model} strategy={rule}", "allow_code=true"):
        assert command(f"experiment=own {words} out=new")[0] == 0
