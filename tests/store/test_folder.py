import errno
import json
import os
import shutil

import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.store.identity import BASELINE
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder
from tests.simulation.running import run_in, settings

# Everything that carries over from one round to the next.
STATEFUL = {
    "strategy": "centered_clipping",
    "momentum": 0.9,
    "sample": 12,
    "output": "random",
    "eval_every": 2,
    "checkpoint_seconds": 0,
}


def contents(path, names=("model.safetensors", "rounds.csv")):
    return [(path / name).read_bytes() for name in names]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return run_in(tmp_path_factory.mktemp("unbroken"), settings(rounds=6, **STATEFUL)).path


def test_a_resumed_run_is_identical(tmp_path, unbroken):
    assert run_in(tmp_path, settings(rounds=6, **STATEFUL), stop_after=3).status == "unfinished"
    with (tmp_path / "rounds.csv").open("a") as file:
        file.write("4,0.12")  # the kill came in mid-line
    assert len(Run.open(tmp_path).rounds) == 4
    run_in(tmp_path, settings(rounds=6, **STATEFUL))
    assert contents(tmp_path) == contents(unbroken)


def test_a_kill_just_before_the_result_loses_nothing(tmp_path, unbroken):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (tmp_path / "result.json").unlink()
    assert run_in(tmp_path, settings(rounds=6, **STATEFUL)).score() == Run.open(unbroken).score()
    assert contents(tmp_path) == contents(unbroken)


def test_raising_rounds_continues(tmp_path, unbroken):
    run_in(tmp_path, settings(rounds=3, **STATEFUL))
    by_mistake = run_in(tmp_path, settings(rounds=6000, **STATEFUL), stop_after=4)
    assert (by_mistake.settings["rounds"], by_mistake.status) == (6000, "unfinished")
    run_in(tmp_path, settings(rounds=6, **STATEFUL))
    assert contents(tmp_path) == contents(unbroken)


def test_the_papers_schedule_continues_only_before_its_first_decay(tmp_path):
    paper = {"schedule": "paper", "checkpoint_seconds": 0}
    run_in(tmp_path, settings(rounds=4, **paper), stop_after=2)
    assert run_in(tmp_path, settings(rounds=6, **paper)).result["rounds"] == 6
    with pytest.raises(UsageError, match="step sizes so far"):
        run_in(tmp_path, settings(rounds=8, **paper))


@pytest.mark.parametrize(
    ("change", "message"), [({"fhat": 5}, "fhat=4, not 5"), ({"rounds": 2}, "rounds=6, not 2")]
)
def test_another_experiment_is_never_overwritten(unbroken, change, message):
    names = sorted(path.name for path in unbroken.glob("[!.]*"))
    before = contents(unbroken, names)
    with pytest.raises(UsageError, match=message):
        run_in(unbroken, settings(**{"rounds": 6, **STATEFUL, **change}))
    assert contents(unbroken, names) == before


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors", "sweep.json"])
def test_nor_is_somebody_elses_file(tmp_path, name):
    (tmp_path / name).write_text("mine: 1")
    with pytest.raises(UsageError, match=name):
        run_in(tmp_path, settings(rounds=1))
    assert (tmp_path / name).read_text() == "mine: 1"


def test_a_second_writer_is_turned_away(tmp_path):
    with RunFolder.claim(tmp_path, settings()), pytest.raises(UsageError, match="in use"):
        run_in(tmp_path, settings())


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, unbroken, monkeypatch):
    chosen = settings(rounds=6, **STATEFUL)
    run_in(tmp_path, chosen, stop_after=2)

    def full_for_checkpoints(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_for_checkpoints)
        with pytest.raises(UsageError, match=r"checkpoint\.safetensors: No space left"):
            run_in(tmp_path, chosen)
    assert not list(tmp_path.glob("*.partial"))
    run_in(tmp_path, chosen)
    assert contents(tmp_path) == contents(unbroken)


def test_damage_and_newer_formats_are_named(tmp_path):
    run_in(tmp_path, settings(rounds=1))
    (tmp_path / "checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(UsageError, match=r"checkpoint\.safetensors is damaged"):
        run_in(tmp_path, settings(rounds=2))
    (tmp_path / "result.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="upgrade fedro-flwr"):
        Run.open(tmp_path)


def test_a_shorter_twin_lends_its_checkpoint_only_if_its_code_is_the_same(tmp_path):
    twin = run_in(tmp_path / "twin", settings(rounds=1, code={"mine.rule": "old"}))
    for digest, done in {"old": 1, "new": None}.items():
        folder = RunFolder(tmp_path / "longer", settings(rounds=2, code={"mine.rule": digest}))
        assert getattr(folder.checkpoint([twin]), "round", None) == done


def test_every_key_has_a_value_for_the_runs_that_were_stored_without_it():
    assert BASELINE.keys() == settings().identity().keys()


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "model.safetensors"])
def test_a_run_has_no_result_until_its_other_files_are_stored(tmp_path, name):
    (tmp_path / f".{name}.partial").mkdir()  # A folder in its place makes the write fail.
    with pytest.raises(UsageError, match=f"cannot write .*{name}"):
        run_in(tmp_path, settings(rounds=1))
    assert Run.open(tmp_path).status == "unfinished"


def test_missing_tells_runs_apart_only_if_a_client_was_absent(tmp_path):
    for availability, keys in {0.5: ["missing"], 1.0: []}.items():
        chosen = {"rounds": 1, "availability": availability}
        run = run_in(tmp_path / str(availability), settings(**chosen, missing="byzantine"))
        assert run.differences(settings(**chosen, missing="honest")) == keys


@pytest.mark.parametrize(("schedule", "rounds"), [("constant", 3), ("paper", 40)])
def test_a_twin_lends_no_checkpoint_from_too_late_or_from_other_steps(tmp_path, schedule, rounds):
    twin = run_in(tmp_path / "twin", settings(rounds=4, schedule=schedule))
    folder = RunFolder(tmp_path / "other", settings(rounds=rounds, schedule=schedule))
    assert folder.checkpoint([twin]) is None
