"""Dry runs: what would be done, and about how long it would take. Starts no Ray, writes no run."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from heapq import heapreplace
from math import ceil
from typing import NamedTuple

from fedro_flwr._util.cores import available_cores, default_threads
from fedro_flwr._util.words import count, duration
from fedro_flwr.cluster.placement import Node, Placement, place
from fedro_flwr.settings import Execution, Settings
from fedro_flwr.simulation.parts import needs_of
from fedro_flwr.sweep.folder import refuse_single_run
from fedro_flwr.sweep.plan import Cell, Plan
from fedro_flwr.sweep.probe import MOST_SECONDS, CannotTime, Pace, Probe
from fedro_flwr.sweep.tuning import Tuning

_ENOUGH_CPUS = 1e6  # A machine that we cannot see is taken to have the CPUs that its actors need.
_SHAPE = "data model client optimizer n sample examples local_epochs batch_size precision"


class _Work(NamedTuple):
    settings: Settings
    done: int = 0  # The rounds that are stored already.


class _Costs(NamedTuple):
    paces: dict[str, tuple[Settings, Pace]]  # What was timed, and its pace, by kind.
    memory: str

    def seconds(self, work: _Work) -> float:
        """A kind that there was no time for is scaled from one with other `f` or `local_steps`."""
        s = work.settings
        timed, pace = self.paces.get(_kind(s)) or self.paces[_shape(s)]
        return Pace(pace.round * s.local_steps / timed.local_steps, pace.test).seconds(*work)


def describe_run(settings: Settings) -> Iterator[str]:
    execution, work = settings.execution, _Work(settings)
    with Probe() as probe:
        here = probe.call("gpu_count")
        uses_gpu = bool(_named_gpus(execution, here)) or (here and execution.device != "cpu")
        if execution.engine == "ray":
            placement = yield from _place(execution, here, settings.per_round)
            yield f"The clients train on {placement}. The estimate is for one process"
            uses_gpu = bool(placement.gpus)
        costs = yield from _time(probe, [work], default_threads(), uses_gpu, here)
    if costs:
        yield f"{count(settings.rounds, 'round')} would take about {duration(costs.seconds(work))}"
        yield f"Peak memory: {costs.memory}"


def describe_sweep(plan: Plan, tuning: Tuning | None = None) -> Iterator[str]:
    """Lines that list the cells, then the actors, and then the estimate."""
    refuse_single_run(plan.out)
    winners = tuning.winners() if tuning else plan.cells
    todo: list[_Work] = []
    for cell, winner in zip(plan.cells, winners, strict=True):
        if tuning and (plan.overwrite or not winner):
            left: _Work | None = _Work(cell.settings)
            yield f"{cell.label if len(winners) > 1 else 'The cell'}: trials will choose its lr"
        else:
            left, state = _left(cell := winner or cell, plan.overwrite)
            yield cell.label + state
        todo += filter(None, [left])
    yield f"{count(len(plan.cells), 'cell')}, {len(todo)} to run"
    stages = {"cell": todo}
    if tuning:
        trials = [left for cell in tuning.trials.cells if (left := _left(cell, plan.overwrite)[0])]
        yield f"{tuning}: {count(len(tuning.trials.cells), 'trial')}, {len(trials)} to run"
        stages = {"trial": trials} | stages
    if stages := {name: works for name, works in stages.items() if works}:
        yield from _forecast(plan.execution, stages)


def _left(cell: Cell, overwrite: bool) -> tuple[_Work | None, str]:
    """The work that is left of a cell, and the words for that."""
    folder = cell.folder
    if overwrite:
        return _Work(cell.settings), ": starts afresh" if folder.stored else ""
    folder.check_code()
    if folder.done:
        return None, ": done"
    done = max(0, len(folder.stored.rounds) - 1) if folder.stored else 0
    return _Work(cell.settings, done), f": resumes after round {done}" if done else ""


def _forecast(execution: Execution, stages: dict[str, list[_Work]]) -> Iterator[str]:
    with Probe() as probe:
        here = probe.call("gpu_count")
        placement = yield from _place(execution, here, max(map(len, stages.values())))
        waves = (
            f"{count(ceil(len(works) / placement.actors), 'wave')} of {name}s"
            for name, works in stages.items()
        )
        yield f"{placement}: {', then '.join(waves)}"
        everything = [work for works in stages.values() for work in works]
        costs = yield from _time(probe, everything, placement.threads, bool(placement.gpus), here)
    if not costs:
        return
    total = 0.0
    for name, works in stages.items():
        times, busy = [*map(costs.seconds, works)], [0.0] * placement.actors
        for seconds in times:
            heapreplace(busy, busy[0] + seconds)
        total += max(busy)
        span = dict.fromkeys(map(duration, (min(times), max(times))))
        yield f"A {name} takes about {' to '.join(span)}"
    yield f"Peak memory of an actor: {costs.memory}"
    yield f"About {duration(total)} on {placement}, once Ray has started"


def _named_gpus(execution: Execution, here: int) -> int:
    """How many GPUs the keys ask for, whether this machine has them or not."""
    wanted = execution.resources
    if execution.device == "cpu" or 0 in (wanted.gpus, wanted.max_gpus):
        return 0
    each = wanted.gpus or execution.device.startswith("cuda")
    return ceil(max(each, wanted.max_gpus or (here if each else 0)))


def _place(execution: Execution, here: int, jobs: int) -> Generator[str, None, Placement]:
    """Place the actors on what the keys name, or else on this machine."""
    wanted, named = execution.resources, _named_gpus(execution, here)
    if wanted.address:
        yield "A dry run does not join the cluster, so it plans for resources.max_gpus or max_cpus"
        cpus = _ENOUGH_CPUS if wanted.max_gpus and named else wanted.max_cpus or 0
        node = Node(max(cpus, wanted.cpus), named)
    elif named > here:
        there = count(here, "GPU") if here else "no GPU"
        yield f"This machine has {there}. The plan is for one with {count(named, 'GPU')}"
        node = Node(_ENOUGH_CPUS, named)
    else:
        node = Node(available_cores(), here)
    return place(execution, [node], jobs)


def _time(
    probe: Probe, works: Sequence[_Work], threads: int, uses_gpu: bool, here: int
) -> Generator[str, None, _Costs | None]:
    """Time one run of each kind, or say why that cannot be done here."""
    kinds = {_kind(work.settings): work.settings for work in works}
    shapes = {_shape(settings): settings for settings in kinds.values()}
    paces, peaks = dict[str, tuple[Settings, Pace]](), dict[str, int]()
    try:
        if uses_gpu and not here:
            raise CannotTime("there is no GPU. Run the same command on a node with such a GPU")
        if (root := works[0].settings.execution.data_root) and not root.exists():
            raise CannotTime(f"{root} is missing. Run the same command on a node that has it")
        probe.call("tune_process", min(threads, available_cores()))
        probe.start_clock()
        # One kind of each shape goes first, so that the others can be scaled if time runs out.
        for k, s in enumerate(sorted(kinds.values(), key=lambda s: s is not shapes[_shape(s)])):
            yield f"Timing a few rounds ({k + 1} of {len(kinds)}), for up to {MOST_SECONDS:g} s"
            execution = s.execution if uses_gpu else replace(s.execution, device="cpu")
            pace = probe.call("measure", replace(s, execution=execution))
            paces[_kind(s)] = paces[_shape(s)] = s, pace
            peaks = probe.call("peak_memory")
    except CannotTime as why:
        if not shapes.keys() <= paces.keys():
            yield f"Time and peak memory cannot be known here: {why}"
            return None
        yield "The timing was cut short, so the other cells are scaled from those that were timed"
    memory = (f"{size / 2**30:.1f} GiB of {name}" for name, size in peaks.items() if size)
    return _Costs(paces, " and ".join(memory) or "unknown, since it is measured only on Linux")


def _shape(settings: Settings) -> str:
    """A key that cells share if their local steps take about equally long."""
    return repr([needs_of(settings).validation, *(getattr(settings, k) for k in _SHAPE.split())])


def _kind(settings: Settings) -> str:
    """A key that cells share if their rounds take about equally long."""
    return f"{_shape(settings)} {settings.f} {settings.local_steps}"
