import pytest

from fedro_flwr.settings import Execution, Resources, Settings
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep import estimate
from fedro_flwr.sweep.plan import Plan


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in real simulations: `per_step` for a local step, and 7 for a test."""

    class Clock:
        now, per_step, longest = 0.0, 1.0, 0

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

    monkeypatch.setattr(estimate, "Simulation", Timed)
    monkeypatch.setattr(estimate, "perf_counter", lambda: Clock.now)
    monkeypatch.setattr(estimate, "available_cores", lambda: 8)
    monkeypatch.setattr(estimate, "tune_process", lambda threads: None)
    return Clock


@pytest.mark.parametrize(("per_step", "steps_taken"), [(1, 2), (0.01, 20)])
def test_only_long_rounds_are_scaled_up_from_a_few_steps(clock, per_step, steps_taken):
    clock.per_step = per_step
    pace = estimate.measure(Settings(local_steps=20))
    assert (pace.round, pace.test) == pytest.approx((20 * per_step, 7))
    assert clock.longest == steps_taken


def test_a_single_run_pays_only_for_the_tests_it_makes(clock):
    settings = Settings(rounds=14, execution=Execution(eval_every=7))
    assert estimate.describe_run(settings) == "14 rounds would take about 84 s"  # 14 * 5 + 2 * 7


def test_a_sweep_counts_what_is_left_on_its_busiest_actor(clock, tmp_path):
    execution = Execution(device="cpu", checkpoint_seconds=0, resources=Resources(max_cpus=2))
    plan = Plan.of(tmp_path, [Settings(seed=i, rounds=3, execution=execution) for i in range(4)])
    for cell, seconds in zip(plan.cells, (1e9, 0), strict=False):
        with RunFolder.claim(cell.path, cell.settings) as folder:
            folder.record(Simulation(cell.settings).advance(seconds))
    *cells, summary, time = estimate.describe_sweep(plan)
    assert cells == ["seed=0: done", "seed=1: resumes after round 1", "seed=2", "seed=3"]
    assert summary.startswith("4 cells, 3 to run")
    assert time.startswith("About 60 s on 2 actors")  # (2 + 3) rounds of 5 steps and a test
