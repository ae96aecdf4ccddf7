import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from torch import nn

from fedro_flwr.store.reading import Run

ROOT = Path(__file__).parents[2]
RUN = [sys.executable, "-m", "fedro_flwr.run"]


def test_a_run_leaves_one_complete_folder_and_plain_output(command, tmp_path):
    status, out, err = command("rounds=3 fhat=2")
    (folder,) = tmp_path.glob("*/*")
    files = {
        "config.yaml",
        "rounds.csv",
        "result.json",
        "curve.png",
        "model.safetensors",
        "checkpoint.safetensors",
    }
    assert {path.name for path in folder.glob("[!.]*")} == files | {"preparation.json"}
    result = json.loads((folder / "result.json").read_text())
    assert (status, result["format"], result["status"]) == (0, 4, "finished")
    assert {"torch", "flwr"} <= result["versions"].keys()
    assert out.splitlines()[-2:] == [
        f"accuracy: {result['accuracy']:.2%}",
        f"folder: runs/{folder.name}",
    ]
    assert not {"\x1b", "\r"} & set(out)
    assert err.splitlines() == [
        "warning: fhat is below f: the rule guarantees nothing, and training may diverge"
    ]
    assert "ended already" in command("rounds=3 fhat=2")[1]


def test_a_mistake_is_one_line_and_writes_nothing(command, tmp_path):
    status, out, err = command("n=4 fhat=2 out=here")
    assert (status, out, err.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])


def test_divergence_exits_with_zero(command):
    status, out, _ = command("fhat=0 attack=ipm attack.factor=1e12 model=cnn")
    assert (status, "status: diverged" in out) == (0, True)


class Broken(nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, x):
        if self.training:
            raise OSError("the sensor is unplugged")
        return super().forward(x.flatten(1))


def test_clients_that_raise_fail_the_run_with_their_cause(command):
    status, out, _ = command("model._target_=tests.commands.test_run.Broken out=x")
    assert (status, Run.open("x").status, Run.open("x").measured("accuracy")) == (1, "failed", None)
    assert "client 0 raised in round 1: OSError: the sensor is unplugged" in out


def test_the_example_of_a_users_own_parts(command, monkeypatch):
    example = ROOT / "examples/own_task"
    monkeypatch.syspath_prepend(example)
    line = (example / "spirals.py").read_text().split("fedro_flwr.run")[1].split('"""')[0]
    assert command(line.replace("\\", "") + " out=x")[0] == 0
    assert Run.open("x").measured("accuracy") > 0.9


def test_a_terminal_gets_a_bar_and_kill_9_loses_nothing(tmp_path):
    given = ["rounds=30", "momentum=0.9", "checkpoint_seconds=0", "device=cpu"]
    with subprocess.Popen(
        [*RUN, *given, "out=broken"], cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as victim:
        while victim.poll() is None and not (tmp_path / "broken/checkpoint.safetensors").exists():
            time.sleep(0.005)
        victim.kill()
    assert victim.returncode == -signal.SIGKILL
    assert Run.open(tmp_path / "broken").status == "unfinished"
    subprocess.run([*RUN, *given, "out=broken"], cwd=tmp_path, check=True)

    screen, terminal = pty.openpty()
    shown, env = b"", os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*RUN, *given, "out=whole"], cwd=tmp_path, stdout=terminal, env=env):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert all(word in shown.decode() for word in ("round 30/30", "━", "accuracy", "left"))
    for name in ("model.safetensors", "rounds.csv"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
