"""The command in this process, where it needs no Ray."""

import re
import subprocess
import sys

import pytest
from hydra.core.hydra_config import HydraConfig

from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.commands.run import main
from fedro_flwr.compose.app import compose
from fedro_flwr.lab import sweeping as sweeps


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(ActorPool, "start")
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)  # restored afterwards

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["run", "-m", *words])
        return main(), *capsys.readouterr()

    return run


def test_cells_are_what_single_runs_would_be(run, monkeypatch):
    plans = []
    monkeypatch.setattr(sweeps, "_run", lambda plan, *rest: plans.append(plan))
    run("experiment=paper", "strategy=cwtm,gm", "alpha=0.1,1", "local_steps=3", "attack.variance=2")
    HydraConfig.instance().cfg = None
    shared = ["experiment=paper", "local_steps=3", "attack.variance=2"]
    singles = [[f"strategy={s}", f"alpha={a}"] for s in ("cwtm", "gm") for a in (0.1, 1)]
    (plan,) = plans
    assert [cell.settings for cell in plan.cells] == [compose(shared + own) for own in singles]
    assert [cell.settings.rounds for cell in plan.cells] == [800, 400] * 2  # it follows alpha
    assert plan.experiment == "paper"


def test_our_parts_and_a_users_stand_side_by_side(run, monkeypatch):
    plans = []
    monkeypatch.setattr(sweeps, "_run", lambda plan, *rest: plans.append(plan))
    run("attack=alie,tests.release.own.drift", "strategy=Krum-NNM,tests.release.own.midrange")
    assert [(c.settings.attack.name, c.settings.strategy.name) for c in plans[0].cells] == [
        (attack, rule)
        for attack in ("alie", "tests.release.own.drift")
        for rule in ("krum_nnm", "tests.release.own.midrange")
    ]


def test_a_dry_run_lists_valid_and_invalid_cells_and_writes_nothing(run, tmp_path):
    status, shown, _ = run("f=0,4", "fhat=2,3,8", "attack=gaussian,alie", "dry_run=true")
    assert status == 0
    assert "Skipping 4 invalid combinations" in shown
    assert "    f=4 fhat=8 attack=alie\n" in shown
    assert "attack=alie f=4 fhat=3\n" in shown
    assert "6 cells, 6 to run" in shown  # without attackers, all attacks are one
    assert shown.count("fhat is below f") == 1
    assert re.search(r"About \d+ (s|min) on \d+ actor", shown)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fhat=8,9"], "no cell is valid"),
        (["seed=0,1", "out='x${seed}'"], "out cannot be swept"),
        (["resources.cpus=1,2"], "resources cannot be swept"),
        (["seed=range(0,1000000000)"], "at most 20,000 cells"),
        (["seed=range(0,1000)", "lr=range(1,1001)"], "at most 20,000 cells"),
        (["lr=interval(0,1)"], "a list or a range"),
        (["seed=0,1", "+nonsense=1"], "unknown key"),
        (["seed=0,1", "resources.cpus=9999", "dry_run=true"], "asks for 9,999 CPUs"),
    ],
)
def test_a_sweep_that_cannot_work_is_one_line(run, tmp_path, words, message):
    status, _, error = run(*words)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not list(tmp_path.iterdir())


def test_other_hydra_apps_do_not_load_us(pytestconfig):
    script = """
import sys
from hydra.core.plugins import Plugins
assert "FedroLauncher" in {plugin.__name__ for plugin in Plugins.instance().discover()}
print(*{"fedro_flwr", "ray", "torch", "numpy"} & sys.modules.keys())
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    assert not loaded.strip()
