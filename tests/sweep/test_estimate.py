import socket
import sys
import time
from urllib.request import urlopen

import pytest

from fedro_flwr import lab
from fedro_flwr.compose.app import request_of
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution, Resources, Settings
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep import estimate, probe, timing
from fedro_flwr.sweep.plan import Plan


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in real simulations: `per_step` for a local step, and 7 for a test."""

    class Clock:
        now, per_step, longest = 0.0, 1.0, 0
        gpus, timings = 0, 99

    class Timed(Simulation):
        def __init__(self, settings):
            super().__init__(settings)
            self.steps = settings.local_steps
            Clock.longest = max(Clock.longest, self.steps)

        def advance(self):
            progress = super().advance()
            tested = progress.rows[-1]["accuracy"] is not None
            Clock.now += self.steps * Clock.per_step + 7 * tested
            return progress

    class InProcess(probe.Probe):
        __enter__, __exit__, start_clock = lambda self: self, lambda *_: None, lambda _: None

        def call(self, name, *arguments):
            Clock.timings -= name == "measure"
            if Clock.timings < 0:
                raise probe.CannotTime("time is up")
            return getattr(timing, name)(*arguments)

    monkeypatch.setattr(estimate, "Probe", InProcess)
    monkeypatch.setattr(timing, "gpu_count", lambda: Clock.gpus)
    monkeypatch.setattr(timing, "Simulation", Timed)
    monkeypatch.setattr(timing, "perf_counter", lambda: Clock.now)
    monkeypatch.setattr(estimate, "available_cores", lambda: 8)
    monkeypatch.setattr(timing, "tune_process", lambda threads: None)
    return Clock


@pytest.mark.parametrize(("per_step", "steps_taken"), [(1, 2), (0.01, 20)])
def test_only_long_rounds_are_scaled_up_from_a_few_steps(clock, per_step, steps_taken):
    clock.per_step = per_step
    pace = timing.measure(Settings(local_steps=20))
    assert (pace.round, pace.test) == pytest.approx((20 * per_step, 7))
    assert clock.longest == steps_taken


def test_a_single_run_pays_only_for_the_tests_it_makes(clock):
    settings = Settings(rounds=14, execution=Execution(eval_every=7))
    assert "14 rounds would take about 84 s" in estimate.describe_run(settings)  # 14 * 5 + 2 * 7


def test_a_sweep_counts_what_is_left_on_its_busiest_actor(clock, tmp_path):
    execution = Execution(device="cpu", checkpoint_seconds=0, resources=Resources(max_cpus=2))
    plan = Plan.of(tmp_path, [Settings(seed=i, rounds=3, execution=execution) for i in range(4)])
    for cell, seconds in zip(plan.cells, (1e9, 0), strict=False):
        with RunFolder.claim(cell.path, cell.settings) as folder:
            folder.record(Simulation(cell.settings).advance(seconds))
    *cells, summary, waves, _, each, _, total = estimate.describe_sweep(plan)
    assert cells == ["seed=0: done", "seed=1: resumes after round 1", "seed=2", "seed=3"]
    assert summary.startswith("4 cells, 3 to run")
    assert waves == "2 actors with 1 CPU and no GPU each: 2 waves of cells"
    assert each == "A cell takes about 24 s to 36 s"
    assert total.startswith("About 60 s on 2 actors")  # (2 + 3) rounds of 5 steps and a test


def test_kinds_that_there_was_no_time_for_are_scaled(clock, tmp_path):
    clock.timings = 1
    plan = Plan.of(tmp_path, [Settings(rounds=2, local_steps=steps) for steps in (5, 10)])
    shown = "\n".join(estimate.describe_sweep(plan))
    assert "The timing was cut short" in shown
    assert "A cell takes about 24 s to 34 s" in shown


@pytest.mark.parametrize(
    ("keys", "plan"),
    [
        ("resources.max_gpus=8", "8 actors with 1 CPU and 1 GPU each: 6 waves of cells"),
        ("resources.max_gpus=8 resources.gpus=0.25", "32 actors with 1 CPU and 0.25 GPUs each: 2"),
        ("resources.max_gpus=8 resources.address=auto", "8 actors with 1 CPU and 1 GPU each: 6"),
        ("device=cuda", "1 actor with 1 CPU and 1 GPU each: 48 waves"),
        ("resources.max_gpus=8 tune=[0.5,0.2,0.1,0.05]", "24 waves of trials, then 6 waves of"),
    ],
)
def test_a_login_node_plans_for_the_gpus_that_are_named(clock, command, tmp_path, keys, plan):
    status, shown, _ = command(f"experiment=table3 dry_run=true {keys}")
    assert (status, clock.longest, [*tmp_path.iterdir()]) == (0, 0, [])
    assert "48 cells, 48 to run" in shown
    assert plan in shown
    assert "cannot be known here: there is no GPU. Run the same command on a node" in shown


def test_one_gpu_is_enough_to_time_a_plan_for_eight(clock, command, monkeypatch):
    clock.gpus = 1
    monkeypatch.setattr(timing, "measure", lambda settings: probe.Pace(1, 0))
    _, shown, _ = command("-m seed=range(16) rounds=30 dry_run=true resources.max_gpus=8")
    assert "About 60 s on 8 actors with 1 CPU and 1 GPU each" in shown


@pytest.mark.parametrize("keys", ["device=cuda", "engine=ray resources.max_gpus=4"])
def test_a_single_run_for_a_gpu_is_not_timed_on_the_cpu(clock, command, keys):
    status, shown, _ = command(f"experiment=paper dry_run=true {keys}")
    assert (status, clock.longest) == (0, 0)
    assert "cannot be known here: there is no GPU" in shown


def test_a_dry_run_downloads_nothing(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        url = f"http://127.0.0.1:{mock.getsockname()[1]}"
        lab.sweep(data=lambda: urlopen(url), device="cpu", dry_run=True, out=tmp_path)
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock.accept()
    assert "cannot be known here: the data or the model must be download" in capsys.readouterr().out


def test_the_probe_measures_memory_names_errors_and_is_stopped_in_time(monkeypatch):
    def run_with(model):
        return request_of([], {"model": model, "device": "cpu"}).settings

    monkeypatch.setattr(probe, "MOST_SECONDS", 0.1)
    with probe.Probe() as child:
        before = child.call("peak_memory")
        with pytest.raises(UsageError, match="ZeroDivisionError"):
            child.call("measure", run_with(lambda: print(len(b"x" * 2**28)) or 1 / 0))
        if sys.platform == "linux":
            assert child.call("peak_memory")["main memory"] > before["main memory"] + 2**27
        child.start_clock()
        with pytest.raises(probe.CannotTime, match=r"took over 0\.1 s"):
            child.call("measure", run_with(lambda: time.sleep(600)))
