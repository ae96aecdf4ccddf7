"""A stored result is never passed off as that of code which has changed since."""

import sys
from pathlib import Path

import pytest

from fedro_flwr import user_code
from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import report
from fedro_flwr.settings import Part, Settings
from fedro_flwr.simulation.parts import check_unedited
from fedro_flwr.store.reading import Run

MINE = '''
"""My rules."""
from mine_helpers import middle
SCALE = 1.0

def shrink(x):
    return SCALE * x

def rule(updates, fhat):
    return shrink(middle(updates))

def other(updates, fhat):
    return updates[0]
'''
HELPERS = "import numpy as np\ndef middle(x):\n    return np.median(x, axis=0)\n"
LINE = "strategy=mine.rule rounds=1 local_steps=1 model.hidden=2"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    def edit(old="", new=""):
        for name, text in {"mine": MINE, "mine_helpers": HELPERS}.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    edit()
    monkeypatch.syspath_prepend(tmp_path)
    yield edit
    edit()


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("shrink(middle(updates))", "middle(updates)", True),
        ("SCALE * x", "SCALE / x", True),
        ("1.0", "0.5", True),
        ("median", "mean", True),
        ("updates[0]", "updates[1]", False),
        ("My rules.", "Mine.", False),
        ("SCALE = 1.0", "SCALE   = 1.0  # for now", False),
    ],
)
def test_only_an_edit_that_the_rule_can_reach_counts(edit, old, new, matters):
    before = user_code.digests("mine.rule")
    edit(old, new)
    assert (user_code.digests("mine.rule") != before) == matters


@pytest.mark.parametrize("sweep", ["", "-m hydra/launcher=basic"])
def test_an_edit_is_named_and_overwrite_starts_afresh(command, edit, sweep):
    command(f"{sweep} {LINE}")
    (folder,) = (file.parent for file in Path().glob("*/**/result.json"))
    before = Run.open(folder).measured("loss")
    edit("1.0", "0.5")
    for again in (
        f"{sweep} {LINE}",
        f"-m {LINE} out={folder.parent}",
        f"{LINE} rounds=2 out={folder}",
    ):
        status, _, error = command(again)
        assert (status, error.count("\n")) == (2, 1)
        assert "code of mine.rule has changed" in error and "overwrite=true" in error
    assert Run.open(folder).measured("loss") == before
    assert command(f"{sweep} {LINE} overwrite=true")[0] == 0
    assert Run.open(folder).measured("loss") != before
    assert "ended already" in command(f"{sweep} {LINE}")[1]


def test_a_notebooks_function_is_watched_through_the_modules_that_it_calls(edit):
    def code():
        exec("import mine_helpers\nrule = lambda x, f: mine_helpers.middle(x)", names := {})
        return Part("notebook.rule", instance=user_code.UserObject.of(names["rule"])).code()

    before = code()
    assert code() == before
    edit("median", "mean")
    assert [name for name, digest in code().items() if digest != before[name]] == ["mine_helpers"]


def test_mending_a_rule_that_failed_at_once_needs_no_overwrite(command, edit):
    edit("SCALE * x", "SCAL * x")
    assert command(LINE)[0] == 1
    edit()
    assert command(LINE)[0] == 0


@pytest.mark.parametrize("text", ["mine: 1", "format: onnx", "format: 2\nmine: 1"])
def test_overwrite_spares_what_is_not_a_run(command, text):
    Path("config.yaml").write_text(text)
    assert "overwrite" not in command("rounds=1 out=.")[2]
    status, _, error = command("rounds=1 out=. overwrite=true")
    assert (status, Path("config.yaml").read_text()) == (2, text)
    assert "does not look like a run" in error


def test_overwrite_discards_nothing_until_the_new_run_has_played_a_round(command, edit):
    command(f"{LINE} out=run")
    report("run")
    before = Run.open("run")
    edit("SCALE * x", "SCAEL * x")
    status, _, error = command(f"{LINE} out=run overwrite=true")
    assert (status, "SCAEL" in error, Run.open("run")) == (2, True, before)
    edit("1.0", "0.5")
    assert command(f"{LINE} out=run overwrite=true")[0] == 0
    assert Run.open("run").result != before.result and not Path("run/table.md").exists()


def test_a_report_says_that_its_runs_come_from_different_code(command, edit):
    command(f"-m hydra/launcher=basic {LINE} out=sweep")
    assert "versions of" not in report("sweep").read_text("utf-8")
    edit("1.0", "0.5")
    command(f"-m hydra/launcher=basic {LINE} out=sweep seed=1")
    assert "2 runs come from 2 versions of mine.rule" in report("sweep").read_text("utf-8")


def test_a_rule_that_returns_only_nan_is_an_error(command, edit):
    edit("1.0", "float('nan')")
    status, _, error = command(f"{LINE} out=run")
    assert (status, "mine.rule gave no result" in error) == (2, True)


def test_a_run_and_its_report_say_that_it_never_had_enough_replies(command):
    assert "it never trained" in command("n=3 f=1 fhat=1 attack=silent rounds=2 out=run")[2]
    assert "run: it never trained" in report("run").read_text("utf-8")


def test_an_edit_after_the_digest_was_taken_is_refused(edit):
    settings = Settings(strategy=Part("mine.rule"), code=user_code.digests("mine.rule"))
    check_unedited(settings)
    edit("1.0", "0.5")
    with pytest.raises(UsageError, match="was edited while"):
        check_unedited(settings)
