"""Plays a search's runs on Ray actors, and notes each outcome in the journal."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from fedro_flwr.cluster.placement import Placement
from fedro_flwr.cluster.pool import ActorDied, ActorPool, CallResult
from fedro_flwr.errors import NeverTrained
from fedro_flwr.settings import NO_ATTACK, Execution, Settings
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.journal import Journal, Outcome
from fedro_flwr.sweep.runner import cause_of
from fedro_flwr.sweep.worker import Worker

MOST_ACTORS = 32


@dataclass
class Job:
    settings: Settings
    label: str
    is_hopeless: Callable[[float], bool] | None = None  # given the metric halfway
    outcome: Outcome | None = None
    halfway: float | None = None
    crashes: int = 0


class Watcher(Protocol):
    def warn(self, warning: str) -> None: ...
    def placed(self, placement: Placement) -> None: ...
    def stage(self, title: str, runs: int) -> None: ...
    def note(self, note: str) -> None: ...

    def ended(self, job: Job, played: bool) -> None:
        """If not `played`, the journal had its outcome."""

    def tick(self) -> None:
        """Called at least twice a second."""


class Runs:
    """Ray is started, on the `stack`, only once a run must be played."""

    def __init__(
        self, execution: Execution, journal: Journal, watcher: Watcher, stack: ExitStack
    ) -> None:
        self._execution, self._journal = execution, journal
        self._watcher, self._stack = watcher, stack
        self.failures: dict[str, list[str]] = {}  # the labels of the runs, by their error
        self._waiting, self._open = deque[Job](), dict[str, list[Job]]()

    @cached_property
    def pool(self) -> ActorPool[Job]:
        start = ActorPool[Job].start(Worker, self._execution, MOST_ACTORS, self._watcher.warn)
        pool = self._stack.enter_context(start)
        self._watcher.placed(pool.placement)
        return pool

    def add(self, job: Job) -> Job:
        """Jobs that are the same run share one. The journal has no failed runs."""
        if known := self._journal.outcome(job.settings):
            job.outcome = known
            self._watcher.ended(job, played=False)
        else:
            twins = self._open.setdefault(cell_name(job.settings.identity()), [])
            self._waiting += [] if twins else [job]
            twins.append(job)
        return job

    def wait_for(self, job: Job) -> Outcome:
        """The others go on meanwhile."""
        while job.outcome is None:
            while self._waiting and self.pool.idle:
                first = self._waiting.popleft()
                self.pool.call(first, self.pool.idle.pop(), "begin", first.settings, None)
            self._watcher.tick()
            if (reply := self.pool.reply()) is None:
                continue
            if reply.error is None:
                self._advance(reply)
            else:
                self._recover(reply)
        return job.outcome

    def _advance(self, reply: CallResult[Job]) -> None:
        job, journal = reply.job, self._journal
        progress: Progress = reply.value
        journal.metrics = journal.metrics or progress.metrics
        metric, is_new = journal.metrics[0].name, job.halfway is None
        tests = (row[metric] for row in progress.rows if row["round"] and row[metric] is not None)
        job.halfway = _finite(next(tests, None)) if is_new else job.halfway

        if is_new and job.halfway is not None and job.is_hopeless and job.is_hopeless(job.halfway):
            self._end(reply, Outcome("stopped", job.halfway))
        elif result := progress.result:
            journal.classes = len(result.get("classes") or ())
            self._end(reply, Outcome(result["status"], job.halfway, result[metric]))
        else:
            self.pool.call(job, reply.actor, "advance")
        if job.settings.attack == NO_ATTACK:
            for note in progress.notes:
                self._watcher.note(note)

    def _recover(self, reply: CallResult[Job]) -> None:
        job = reply.job
        job.crashes, job.halfway = job.crashes + 1, None
        if isinstance(reply.error, ActorDied) and job.crashes <= self._execution.resources.retries:
            self._waiting.appendleft(job)
            self.pool.release(reply)
        elif isinstance(reply.error, NeverTrained) and job.settings.attack != NO_ATTACK:
            untrained = reply.error.metrics[self._journal.metrics[0].name]
            self._end(reply, Outcome("frozen", final=_finite(untrained)))
        else:
            self._end(reply, Outcome("failed", error=cause_of(reply.error)))

    def _end(self, reply: CallResult[Job], outcome: Outcome) -> None:
        self.pool.release(reply)
        if outcome.error:
            self.failures.setdefault(outcome.error, []).append(reply.job.label)
        else:
            self._journal.record(reply.job.settings, outcome)
        for job in self._open.pop(cell_name(reply.job.settings.identity())):
            job.outcome = outcome
            self._watcher.ended(job, played=job is reply.job)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
