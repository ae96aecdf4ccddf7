"""What a single run shows: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from rich import progress as bars

from fedro_flwr._util.words import printable
from fedro_flwr.settings import Settings
from fedro_flwr.store.checkpoint import Checkpoint, Progress
from fedro_flwr.store.layout import RESULT
from fedro_flwr.store.reading import Run


@dataclass
class RunStatus:
    """How far a run is, and how its last test went."""

    round: int = 0
    _score: str = ""
    _tested: int = 0

    def update(self, progress: Progress) -> None:
        metric = progress.metrics[0]
        for row in progress.rows:
            self.round = int(row["round"] or 0)
            if (value := row.get(metric.name)) is not None:
                self._score, self._tested = f"{metric.name} {metric.show(value)}", self.round

    @property
    def score(self) -> str:
        stale = self._score and self._tested < self.round
        return f"{self._score} at round {self._tested}" if stale else self._score


def warn(warning: str) -> None:
    print(f"warning: {printable(warning)}", file=sys.stderr)


def heading(s: Settings, attack: bool = True) -> str:
    return heading_of(s.identity(), attack)


def heading_of(s: Mapping[str, Any], attack: bool = True) -> str:
    """From the settings as a run stores them."""
    rule = s["strategy"] + ("" if s["fhat"] == "auto" else f" with fhat={s['fhat']}")
    how = f" ({s['attack']})" if attack and s["f"] else ""
    return f"{rule} on {s['data']}: {s['n']} clients, {s['f'] or 'none'} Byzantine{how}"


@contextmanager
def progress_bar(
    settings: Settings, checkpoint: Checkpoint | None
) -> Iterator[Callable[[Progress], None]]:
    """Yields the function that takes each new piece of progress."""
    print(heading(settings), flush=True)
    status = RunStatus(checkpoint.round if checkpoint else 0)
    if status.round:
        print(f"Resumed from the checkpoint of round {status.round}.", flush=True)
    rounds, terminal = settings.rounds, sys.stdout.isatty()
    bar = bars.Progress(
        bars.TextColumn("round {task.completed}/{task.total}"),
        bars.BarColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    task = bar.add_task("", total=rounds, completed=status.round)

    def show(progress: Progress) -> None:
        tenth = 10 * status.round // rounds
        status.update(progress)
        bar.update(task, completed=status.round, description=status.score)
        if not terminal and 10 * status.round // rounds > tenth:
            print(f"round {status.round}/{rounds}  {status.score}", flush=True)

    with bar if terminal else nullcontext():
        yield show


def summary(run: Run) -> str:
    if run.status == "failed":
        lines = [f"cause: {printable(run.measured('error'))} (traceback in {RESULT})"]
    else:
        lines = [f"rounds: {run.measured('rounds')} in {run.measured('seconds'):.1f} s"]
        if kept := sum(row.get("kept") or 0 for row in run.rounds):
            lines[0] += f", of which {kept} were skipped and left the model as it was"
        lines += filter(None, [run.score(": ")])
        lines += [
            f"{metric.name}: {metric.show(value)}"
            for metric in run.metrics
            if metric.headline and (value := run.measured(metric.name)) is not None
        ]
    return "\n".join([f"status: {run.status}", *lines, f"folder: {run.path}"])
