"""The command itself, in a process of its own."""

import csv
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest
import ray

from fedro_flwr.store.layout import CHECKPOINT, RESULT
from fedro_flwr.store.reading import find_runs
from tests.sweep.support import TARGET, alive, outcome, wait_until

SMALL = ["n=6", "f=1", "fhat=1", "rounds=40", "momentum=0.5", "device=cpu", "checkpoint_seconds=0"]
SMALL += [f"model._target_={TARGET}", "resources.max_cpus=1", "resources.retries=0"]


@pytest.fixture
def command(tmp_path, tmp_path_factory, pytestconfig, monkeypatch):
    # Too long a place for the sockets of Ray.
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t" * 61)))
    monkeypatch.setenv("DAWDLE", "1")  # seen by a Ray that the command starts: time to stop it

    @contextmanager
    def start(*overrides, program=("fedro_flwr.run", "-m")):
        words = [sys.executable, "-m", *program, *SMALL, f"out={tmp_path}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A job in the background inherits an ignored Ctrl-C, and would hand it on.
        heed = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
        options = {"cwd": pytestconfig.rootpath, "preexec_fn": heed, **pipes}
        with psutil.Popen([*words, *overrides], **options) as process:
            try:
                yield process
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    return start


def stop(process, how, everyone=False):
    """Send a signal to the command, and wait until all its processes are gone.

    With `everyone`, the command gets the signal after all its processes, and then once more.
    """
    family = process.children(recursive=True)
    assert any(member.name().startswith(("ray::Worker", "ray::Trainer")) for member in family)
    for member in [*family, process] if everyone else ():
        time.sleep(0.3 if member is process else 0)
        member.send_signal(how)
    time.sleep(0.02)
    process.send_signal(how)
    shown = process.communicate(timeout=60)[0]
    wait_until(lambda: not any(map(alive, family)), seconds=30)
    return shown


def statuses(out):
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        return sorted(line["status"] for line in csv.DictReader(file))


@pytest.mark.parametrize("program", [("fedro_flwr.run", "engine=ray"), ("fedro_flwr.redteam",)])
def test_sigterm_to_a_whole_job_fails_nothing(command, tmp_path, tmp_path_factory, program):
    witness = tmp_path_factory.mktemp("witness")
    with command(f"model.witness={witness}", program=program) as process:
        own = str(process.pid)
        wait_until(lambda: {file.name for file in witness.iterdir()} - {own} or not alive(process))
        shown = stop(process, signal.SIGTERM, everyone=True)
    assert process.returncode == 130, shown
    assert shown.endswith("\n\nInterrupted. Run the same command again to go on.\n")
    assert not re.search("fail|died|lost|raylet|Traceback", shown.replace(str(tmp_path), ""))
    assert not any(tmp_path.rglob(RESULT))


def test_killed_then_interrupted_then_finished_on_another_cluster(command, tmp_path, cluster):
    def rounds_done():
        return sum(len(run.rounds) for run in find_runs(tmp_path))

    with command("model.fault=null") as process:
        wait_until(lambda: any(tmp_path.glob(f"*/{CHECKPOINT}")) or not alive(process))
        stop(process, signal.SIGKILL)

    for how, everyone in ((signal.SIGINT, False), (signal.SIGTERM, True)):
        enough = rounds_done() + 2
        with command("model.fault=null") as process:
            wait_until(lambda enough=enough: rounds_done() > enough or not alive(process))
            shown = stop(process, how, everyone)
        assert process.returncode == 130
        assert shown.splitlines()[2:] == ["", "Interrupted. Run the same command again to go on."]
        assert statuses(tmp_path) == ["unfinished"]
    (broken,) = find_runs(tmp_path)

    # "never" is no fault, so that cell is the first one again, but unbroken.
    faults = "model.fault=null,never,crash"
    with command(faults, f"resources.address={cluster}") as process:
        shown = process.communicate(timeout=300)[0]
    assert process.returncode == 1, shown
    assert "1 cell failed" in shown
    assert "Test accuracy" in shown
    assert "raylet" not in shown
    assert statuses(tmp_path) == ["failed", "finished", "finished"]
    (twin,) = (run for run in find_runs(tmp_path) if run.settings.get("model.fault") == "never")
    assert outcome(broken.path) == outcome(twin.path)
    wait_until(lambda: ray.available_resources().get("CPU") == 4)  # still up, and all free
