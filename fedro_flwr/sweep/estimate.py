"""Dry runs: what would be done, and about how long it would take. Starts no Ray, writes no run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from heapq import heapreplace
from statistics import median
from time import perf_counter

from fedro_flwr._util.cores import available_cores, default_threads
from fedro_flwr._util.words import count, duration
from fedro_flwr.cluster.placement import Node, Placement, place
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.hardware import gpu_count
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.simulation.parts import needs_of
from fedro_flwr.simulation.process import tune_process
from fedro_flwr.sweep.folder import refuse_single_run
from fedro_flwr.sweep.plan import Cell, Plan

PROBE_STEPS = 2
PROBE_ROUNDS = 20


@dataclass(frozen=True)
class Pace:
    """Seconds for a round without a test of the model, and for one such test."""

    round: float
    test: float

    def seconds(self, settings: Settings, done: int = 0) -> float:
        return (settings.rounds - done) * (self.round + self.test / settings.execution.eval_every)


def describe_run(settings: Settings) -> str:
    tune_process(default_threads())
    pace = measure(settings)
    return f"{count(settings.rounds, 'round')} would take about {duration(pace.seconds(settings))}"


def describe_sweep(plan: Plan) -> Iterator[str]:
    """Lines that list the cells, then the estimate."""
    refuse_single_run(plan.out)
    todo: list[tuple[Cell, int]] = []
    for cell in plan.cells:
        if plan.overwrite:
            todo.append((cell, 0))
            yield cell.label + (": starts afresh" if cell.folder.stored else "")
            continue
        cell.folder.check_code()
        if cell.done:
            yield f"{cell.label}: done"
        else:
            todo.append((cell, done := _rounds_done(cell)))
            yield f"{cell.label}: resumes after round {done}" if done else cell.label
    summary = f"{count(len(plan.cells), 'cell')}, {len(todo)} to run"
    if not todo:
        yield summary
        return
    yield f"{summary}; timing a few rounds"
    placement = _placement(plan, len(todo))
    tune_process(placement.threads)
    paces: dict[str, Pace] = {}
    busy = [0.0] * placement.actors
    for cell, done in todo:
        if (kind := _kind(cell.settings)) not in paces:
            paces[kind] = measure(_on(cell.settings, placement))
        heapreplace(busy, busy[0] + paces[kind].seconds(cell.settings, done))
    where = "one actor of this machine" if plan.execution.resources.address else placement
    yield f"About {duration(max(busy))} on {where}, once Ray has started"


def measure(settings: Settings) -> Pace:
    """Time a few rounds. Where a round is long, time a few of its steps and scale up."""
    if settings.local_epochs:
        return _time_rounds(settings)
    steps = min(settings.local_steps, PROBE_STEPS)
    probe = _time_rounds(replace(settings, local_steps=steps))
    scaled = Pace(probe.round * settings.local_steps / steps, probe.test)
    return scaled if steps == settings.local_steps or scaled.round > 3 else _time_rounds(settings)


def _time_rounds(settings: Settings) -> Pace:
    # Only even rounds test the model, which tells the two costs apart. With a step size of
    # almost nothing, the probe cannot end early by diverging.
    execution = replace(settings.execution, engine="local", eval_every=2, checkpoint_seconds=1e9)
    simulation = Simulation(
        replace(
            settings, rounds=PROBE_ROUNDS + 2, lr=1e-9, schedule="constant", execution=execution
        )
    )
    times: list[float] = []
    ended = simulation.advance().result  # The first round also loads and compiles.
    while not ended and len(times) < PROBE_ROUNDS and (len(times) < 2 or sum(times) < 0.5):
        start = perf_counter()
        ended = simulation.advance().result
        times.append(perf_counter() - start)
    tested = median(times[::2] or [0.0])
    plain = median(times[1::2] or [tested])
    return Pace(plain, max(0.0, tested - plain))


def _kind(settings: Settings) -> str:
    """A key that cells share if their rounds take about equally long."""
    keys = "data model n f sample examples local_steps local_epochs batch_size precision"
    return repr([needs_of(settings).validation, *(getattr(settings, key) for key in keys.split())])


def _placement(plan: Plan, jobs: int) -> Placement:
    gpus = gpu_count()
    if plan.execution.resources.address:  # The cluster is unknown until we join it.
        return Placement(1, min(plan.execution.resources.cpus, available_cores()), min(gpus, 1))
    return place(plan.execution, [Node(available_cores(), gpus)], jobs)


def _on(settings: Settings, placement: Placement) -> Settings:
    if placement.gpus:
        return settings
    return replace(settings, execution=replace(settings.execution, device="cpu"))


def _rounds_done(cell: Cell) -> int:
    return max(0, len(run.rounds) - 1) if (run := cell.folder.stored) else 0
