"""Carries out cells on Ray actors. Only the driver reads and writes their folders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from time import monotonic

from fedro_flwr._util.files import StorageError
from fedro_flwr.cluster.pool import ActorPool, CallFailed, Calls, Job
from fedro_flwr.errors import UsageError
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.lock import Busy
from fedro_flwr.store.reading import Run, find_runs
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep.folder import discard
from fedro_flwr.sweep.plan import Cell, Plan
from fedro_flwr.sweep.view import View
from fedro_flwr.sweep.worker import Worker

Publish = Callable[[Path, list[Run]], object]
PUBLISH_SECONDS = 2.0


def run_cells(plan: Plan, view: View, publish: Publish) -> None:
    """Run the cells that have no result yet. Those that another command holds are left to it.

    `publish` gets the folder's runs as cells end, and once more however the sweep ends.
    """
    todo = [cell for cell in plan.cells if plan.overwrite or not cell.done]
    with _Results.publishing(plan.out, publish) as results, view.showing(plan.cells, todo):
        if not todo:
            return
        with ActorPool.start(Worker, plan.execution, len(todo), view.warn) as pool:
            view.say(f"Ray: {pool.placement}")
            # The report's libraries load while the actors start, when this process is idle.
            import_module("fedro_flwr.reporting.build")
            if plan.overwrite:
                _rehearse(pool, [cell for cell in todo if cell.path in results.runs])
                discard(plan)
                results.runs = {run.path: run for run in find_runs(plan.out)}
            runner = _Runner(results, view, min(x.settings.seed for x in todo), plan.overwrite)
            for cell in todo:
                pool.add(partial(runner.attempt, cell), retried=Exception)
            pool.wait(tick=runner.tick)


def _rehearse(pool: ActorPool, cells: Sequence[Cell]) -> None:
    """Begin one cell for each combination of the user's code, which may just have been edited."""

    def attempt(cell: Cell, job: Job) -> Calls:
        try:
            yield job.call("begin", cell.settings, None)
        except CallFailed as failure:
            raise UsageError(f"{cell.label}: {failure}; nothing was discarded") from None

    for cell in {tuple(cell.settings.code): cell for cell in cells}.values():
        pool.add(partial(attempt, cell))
    pool.wait()


@dataclass(frozen=True)
class _Runner:
    results: "_Results"
    view: View
    first_seed: int  # A report shows the clients of this seed, so only it gets baselines.
    afresh: bool  # Whether cells must not go on from the checkpoints of shorter runs.

    def tick(self) -> None:
        self.results.publish_if_due()
        self.view.tick()

    def attempt(self, cell: Cell, job: Job) -> Calls:
        try:
            with RunFolder.claim(cell.path, cell.settings) as folder:
                if folder.done:  # Another command has run it since this one began.
                    self.view.left(cell)
                else:
                    yield from self._play(cell, folder, job)
        except Busy:
            self.view.left(cell)
        except StorageError:
            raise  # No other cell could be stored either.
        except UsageError as error:  # The folder holds something else.
            self.view.failed(cell, str(error))

    def _play(self, cell: Cell, folder: RunFolder, job: Job) -> Calls:
        checkpoint = folder.checkpoint(() if self.afresh else self.results.runs.values())
        call = job.call("begin", folder.settings, checkpoint, cell.settings.seed == self.first_seed)
        self.view.began(cell, checkpoint.round if checkpoint else 0)
        try:
            while call:
                progress: Progress = yield call
                # The actor is asked first, so that it works while the driver writes.
                call = job.call("advance") if progress.result is None else None
                folder.record(progress)
                if progress.checkpoint is not None:
                    job.failures = 0
                self.view.advanced(cell, progress)
        except CallFailed as failure:
            if not failure.is_final:
                self.view.retried(cell, str(failure))
                return
            folder.fail(str(failure), failure.traceback)
        self.view.ended(cell, self.results.reread(cell))


class _Results:
    """The folder's runs, kept in memory so that a cell's end does not reread all the others."""

    def __init__(self, out: Path, publish: Publish) -> None:
        self.runs = {run.path: run for run in find_runs(out)}
        self._out, self._publish = out, publish
        self._stale, self._due = False, 0.0

    @classmethod
    @contextmanager
    def publishing(cls, out: Path, publish: Publish) -> Iterator["_Results"]:
        try:
            yield cls(out, publish)
        finally:
            if runs := find_runs(out):
                publish(out, runs)

    def reread(self, cell: Cell) -> Run:
        self.runs[cell.path], self._stale = Run.open(cell.path), True
        return self.runs[cell.path]

    def publish_if_due(self) -> None:
        if self._stale and monotonic() >= self._due:
            self._publish(self._out, [self.runs[path] for path in sorted(self.runs)])
            self._stale, self._due = False, monotonic() + PUBLISH_SECONDS
