"""Plays a search's runs on Ray actors, notes each outcome in the journal, and shows it."""

import math
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from fedro_flwr.board import Board
from fedro_flwr.cluster.pool import ActorPool, CallFailed, Calls, Job
from fedro_flwr.errors import NeverTrained
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.journal import Journal, Outcome
from fedro_flwr.sweep.worker import Worker

MOST_ACTORS = 32


@dataclass
class Trial:
    """One run of the search."""

    settings: Settings
    label: str
    is_hopeless: Callable[[float], bool] | None = None  # It is given the metric halfway.
    outcome: Outcome | None = None


class Runs:
    """Ray is started, on the `stack`, only once a run must be played."""

    def __init__(self, journal: Journal, board: Board, stack: ExitStack) -> None:
        self._journal, self._board, self._stack = journal, board, stack
        self.failures: dict[str, list[str]] = {}  # The labels of the failed runs, by their error.
        self._open: dict[str, list[Trial]] = {}  # The trials that wait for each run, by its name.
        self._done = self._planned = 0  # The ended and planned trials of the present stage.

    @cached_property
    def pool(self) -> ActorPool:
        execution = self._journal.settings.execution
        pool = self._stack.enter_context(
            ActorPool.start(Worker, execution, MOST_ACTORS, self._board.warn)
        )
        self._board.say(f"Ray: {pool.placement}")
        return pool

    def begin_stage(self, title: str, trials: int) -> None:
        self._done, self._planned = 0, trials
        self._board.say(title, "bold")

    def add(self, trial: Trial) -> Trial:
        """Queue a trial. Equal trials share a run, and only a failed run is played again."""
        if known := self._journal.outcome(trial.settings):
            trial.outcome, self._done = known, self._done + 1
        elif twins := self._open.get(name := cell_name(trial.settings.identity())):
            twins.append(trial)
        else:
            self._open[name] = [trial]
            self.pool.add(partial(self._attempt, trial))
        return trial

    def wait_for(self, trial: Trial) -> Outcome:
        """Wait for this trial's outcome. The other trials go on meanwhile."""
        while trial.outcome is None:
            self.pool.wait(until=lambda: trial.outcome, tick=self._tick)
        return trial.outcome

    def _tick(self) -> None:
        words = f"  {self._done} of {self._planned} done"
        self._board.show_whole(self._done / max(1, self._planned), words)

    def _attempt(self, trial: Trial, job: Job) -> Calls:
        try:
            outcome = yield from self._play(trial, job)
        except CallFailed as failure:
            if not failure.is_final:
                return
            outcome = Outcome("failed", error=str(failure))
            if isinstance(failure.error, NeverTrained) and trial.settings.attack != NO_ATTACK:
                untrained = failure.error.metrics[self._journal.metrics[0].name]
                outcome = Outcome("frozen", final=_finite(untrained))
        self._end(trial, outcome)

    def _play(self, trial: Trial, job: Job) -> Generator[Any, Progress, Outcome]:
        journal, halfway = self._journal, None
        progress = yield job.call("begin", trial.settings, None)
        journal.metrics = journal.metrics or progress.metrics
        metric = journal.metrics[0].name
        while True:
            for note in progress.notes if trial.settings.attack == NO_ATTACK else ():
                self._board.note(note)
            if halfway is None:
                tests = (row[metric] for row in progress.rows if row["round"])
                halfway = _finite(next((value for value in tests if value is not None), None))
                if halfway is not None and trial.is_hopeless and trial.is_hopeless(halfway):
                    return Outcome("stopped", halfway)
            if result := progress.result:
                journal.classes = len(result.get("classes") or ())
                return Outcome(result["status"], halfway, result[metric])
            progress = yield job.call("advance")

    def _end(self, trial: Trial, outcome: Outcome) -> None:
        if outcome.error:
            self.failures.setdefault(outcome.error, []).append(trial.label)
        else:
            self._journal.record(trial.settings, outcome)
        for twin in self._open.pop(cell_name(trial.settings.identity())):
            twin.outcome, self._done = outcome, self._done + 1
        final = outcome.final
        shown = outcome.status if final is None else self._journal.metrics[0].show(final)
        place = f"{self._done:>{len(str(self._planned))}}/{self._planned}"
        self._board.say(f"  [{place}] {shown:>8}  {trial.label}", "red" if outcome.error else "")


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
