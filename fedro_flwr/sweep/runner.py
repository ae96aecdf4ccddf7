"""Carries out cells on Ray actors. Only the driver reads and writes their folders."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from fedro_flwr._util.files import StorageError
from fedro_flwr.cluster.pool import ActorDied, ActorPool, CallResult
from fedro_flwr.errors import UsageError
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.lock import Busy
from fedro_flwr.store.reading import Run, find_runs
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep.folder import discard
from fedro_flwr.sweep.plan import Cell, Plan
from fedro_flwr.sweep.watcher import Watcher
from fedro_flwr.sweep.worker import Worker

Publish = Callable[[Path, list[Run]], object]
PUBLISH_SECONDS = 2.0


def run_cells(plan: Plan, watcher: Watcher, publish: Publish) -> None:
    """Run the cells that have no result yet. Those that another command holds are left to it.

    `publish` gets the folder's runs as cells end, and once more however the sweep ends.
    """
    todo = [cell for cell in plan.cells if plan.overwrite or not cell.done]
    with _Results.publishing(plan.out, publish) as results, watcher.showing(plan.cells, todo):
        if todo:
            with ActorPool[Any].start(Worker, plan.execution, len(todo), watcher.warn) as pool:
                watcher.placed(pool.placement)
                if plan.overwrite:
                    _rehearse(pool, [cell for cell in todo if cell.path in results.runs])
                    discard(plan)
                    results.runs = {run.path: run for run in find_runs(plan.out)}
                _Runner(pool, todo, results, watcher, plan.overwrite).run()


def _rehearse(pool: ActorPool[Cell], cells: Sequence[Cell]) -> None:
    """Begin one cell for each combination of the user's code, which may just have been edited."""
    for cell in {tuple(cell.settings.code): cell for cell in cells}.values():
        while not pool.idle:
            pool.reply()
        pool.call(cell, pool.idle.pop(), "begin", cell.settings, None)
        while (reply := pool.reply()) is None:
            pass
        pool.release(reply)
        if reply.error is not None:
            raise UsageError(f"{cell.label}: {cause_of(reply.error)}; nothing was discarded")


def cause_of(error: BaseException | None) -> str:
    plain = isinstance(error, UsageError | ActorDied)
    return str(error) if plain else f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class _Attempt:
    cell: Cell
    folder: RunFolder
    lock: ExitStack


class _Runner:
    def __init__(
        self,
        pool: ActorPool[_Attempt],
        todo: Sequence[Cell],
        results: "_Results",
        watcher: Watcher,
        afresh: bool,
    ) -> None:
        self._pool, self._results, self._watcher = pool, results, watcher
        self._waiting, self._afresh = deque(todo), afresh
        self._first_seed = min(cell.settings.seed for cell in todo)
        self._running: dict[Path, _Attempt] = {}
        self._crashes = Counter[Path]()  # since the cell's last checkpoint

    def run(self) -> None:
        try:
            while self._waiting or self._running:
                if self._waiting and self._pool.idle:
                    self._begin(self._waiting.popleft())
                    continue
                self._results.publish_if_due()
                self._watcher.tick()
                if (reply := self._pool.reply()) is None:
                    continue
                if reply.error is None:
                    self._record(reply)
                else:
                    self._recover(reply)
        finally:
            for attempt in self._running.values():
                attempt.lock.close()

    def _begin(self, cell: Cell) -> None:
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(RunFolder.claim(cell.path, cell.settings))
                if folder.done:  # by another command, since this one began
                    self._watcher.left(cell)
                    return
                checkpoint = folder.checkpoint(() if self._afresh else self._results.runs.values())
            except Busy:
                self._watcher.left(cell)
                return
            except StorageError:
                raise  # no other cell could be stored either
            except UsageError as error:  # the folder is not ours to write to
                self._watcher.failed(cell, str(error))
                return
            attempt = self._running[cell.path] = _Attempt(cell, folder, stack.pop_all())
        compare = cell.settings.seed == self._first_seed  # the one whose clients a report shows
        actor = self._pool.idle.pop()
        self._pool.call(attempt, actor, "begin", folder.settings, checkpoint, compare)
        self._watcher.began(cell, checkpoint.round if checkpoint else 0)

    def _record(self, reply: CallResult[_Attempt]) -> None:
        attempt, cell = reply.job, reply.job.cell
        progress: Progress = reply.value
        if progress.result is None:  # asked first, so that the actor works while we write
            self._pool.call(attempt, reply.actor, "advance")
        attempt.folder.record(progress)
        if progress.checkpoint is not None:
            del self._crashes[cell.path]
        self._watcher.advanced(cell, progress)
        if progress.result is not None:
            self._end(reply)
            self._watcher.ended(cell, self._results.reread(cell))

    def _recover(self, reply: CallResult[_Attempt]) -> None:
        cell, error, cause = reply.job.cell, reply.error, cause_of(reply.error)
        self._crashes[cell.path] += 1
        spent = self._crashes[cell.path] > cell.settings.execution.resources.retries
        if spent or isinstance(error, UsageError):
            reply.job.folder.fail(cause, reply.traceback)
            self._watcher.ended(cell, self._results.reread(cell))
        else:
            self._waiting.appendleft(cell)
            self._watcher.retried(cell, cause)
        self._end(reply)

    def _end(self, reply: CallResult[_Attempt]) -> None:
        self._running.pop(reply.job.cell.path).lock.close()
        self._pool.release(reply)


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
