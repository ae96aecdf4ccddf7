"""Folders as crashes, editors and spreadsheets leave them."""

import json
import shutil
from pathlib import Path

import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.migrations import as_spelt_in_3
from fedro_flwr.store.reading import Run
from tests.release.test_format1 import RUNS, STORED
from tests.simulation.running import run_in, settings

LINE = "rounds=3 eval_every=2 local_steps=1 seed=5 device=cpu out=run"


def without_status(text):
    return json.dumps({key: value for key, value in json.loads(text).items() if key != "status"})


def sorted_by_a_spreadsheet(text):
    header, *lines = text.splitlines(keepends=True)
    return header + "".join(lines[::-1])


DAMAGE = {
    "an empty result": ("result.json", lambda text: ""),
    "a result without status": ("result.json", without_status),
    "half a result": ("result.json", lambda text: text[:60]),
    "an empty config": ("config.yaml", lambda text: ""),
    "a config cut after a line": ("config.yaml", lambda text: text.partition("  seed")[0]),
    "semicolons": ("rounds.csv", lambda text: text.replace(",", ";").replace(".", ",")),
    "sorted rounds": ("rounds.csv", sorted_by_a_spreadsheet),
    "a round too few": ("rounds.csv", lambda text: text[: text.rindex("\n3,") + 1]),
    "no rounds": ("rounds.csv", lambda text: ""),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    chosen = settings(rounds=3, eval_every=2, local_steps=1, seed=5)
    return run_in(tmp_path_factory.mktemp("sound"), chosen)


def damaged(source, target, name, change):
    shutil.copytree(source, target)
    (file := Path(target, name)).write_text(change(file.read_text()))
    return file


@pytest.mark.parametrize(("name", "change"), DAMAGE.values(), ids=DAMAGE)
def test_a_text_file_is_rebuilt_from_the_checkpoint(command, sound, name, change):
    damaged(sound.path, "run", name, change)
    run = Run.open("run")
    assert (run.settings, run.rounds) == (sound.settings, sound.rounds)
    assert {"format": 4} | run.result == sound.result
    assert [f"run/{name} is damaged" in line for line in run.damage] == [True]

    status, _, warning = command(LINE)
    assert (status, warning.count("\n"), f"run/{name} is damaged" in warning) == (0, 1, True)
    mended = Run.open("run")
    assert (mended.all_damage(), mended.rounds, mended.score()) == ([], sound.rounds, sound.score())


def test_harmless_resaving_is_no_damage(tmp_path, sound):
    change = lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("e-", "E-")  # noqa: E731
    run = Run.open(damaged(sound.path, tmp_path / "run", "rounds.csv", change).parent)
    assert (run.rounds, run.damage) == (sound.rounds, [])


def test_zeros_inside_a_checkpoint_are_caught(command, sound):
    shutil.copytree(sound.path, "run")
    data = bytearray((file := Path("run/checkpoint.safetensors")).read_bytes())
    data[10_000 : 10_000 + 2**14] = bytes(2**14)
    file.write_bytes(data)
    assert "ended already" in command(LINE)[1]  # its result is as good as ever
    status, _, error = command(f"{LINE} rounds=4")
    assert (status, error.count("\n"), Run.open("run").result) == (2, 1, sound.result)
    assert "checksum does not match" in error and "overwrite=true" in error
    assert command(f"{LINE} rounds=4 overwrite=true")[0] == 0


def test_a_result_is_never_given_up_for_want_of_a_checkpoint(command, sound):
    damaged(sound.path, "run", *DAMAGE["semicolons"]).with_name("checkpoint.safetensors").unlink()
    _, out, warning = command(LINE)
    assert "ended already" in out and "no checkpoint has a copy" in warning


@pytest.mark.parametrize("kind", ["an empty result", "a result without status", "semicolons"])
def test_format_1_is_mended_too(command, kind):
    damaged(STORED / "stateful", "run", *DAMAGE[kind])
    assert command(f"{RUNS['stateful'][0]} rounds=2 out=run")[0] == 0
    mended, stored = Run.open("run"), Run.open(STORED / "stateful")
    assert (mended.all_damage(), mended.rounds[:2]) == ([], stored.rounds[:2])
    assert mended.measured("loss") == pytest.approx(stored.measured("loss"))


def test_its_checkpoint_has_no_settings_but_its_folder_s_name_may_stand_for_them(command):
    line, name = (
        f"{RUNS['stateful'][0]} rounds=2",
        cell_name(as_spelt_in_3(Run.open(STORED / "stateful").settings)),
    )
    for target in ("run", f"runs/{name}"):
        damaged(STORED / "stateful", target, *DAMAGE["a config cut after a line"])
    with pytest.raises(UsageError, match=r"cut short.*restore it, or add overwrite=true"):
        Run.open("run")
    assert command(f"{line} out=run")[0] == 2
    assert "Resumed from the checkpoint of round 2" in command(line)[1]


def test_one_bad_cell_or_plan_stops_no_later_sweep(command):
    shutil.copytree(STORED / "sweep", "sweep")
    next(Path("sweep").glob("*fhat2*/config.yaml")).write_text("")
    Path("sweep/sweep.json").write_text("")
    line = "-m n=5 f=1 fhat=1 local_steps=1 lr=0.05 rounds=2 model.hidden=2 partition=iid out=sweep"
    status, out, _ = command(line)
    assert (status, "1 done already" in out, "3 runs" in out) == (0, True, True)
    assert "sweep.json is damaged" in out and "config.yaml is damaged" in out
