"""What a sweep shows while it runs: live bars in a terminal, plain lines anywhere else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import monotonic

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from fedro_flwr._util.words import count, duration
from fedro_flwr.commands.display import RunStatus
from fedro_flwr.commands.lines import Lines
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.plan import Cell
from fedro_flwr.sweep.tally import Tally

BARS = 12


class View(Lines):
    """A sweep's `Watcher`. `failures` holds the labels of the failed cells, by cause."""

    def __init__(self, console: Console | None = None) -> None:
        super().__init__(console)
        self.failures: dict[str, list[str]] = {}
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._tally = Tally((), ())
        self._bars: dict[Path, tuple[Cell, RunStatus]] = {}
        self._drew = monotonic()

    @contextmanager
    def showing(self, cells: Sequence[Cell], todo: Sequence[Cell]) -> Iterator[None]:
        self._tally, start = Tally(cells, todo), monotonic()
        earlier = f", {self._tally.done} done already" if self._tally.done else ""
        self.say(f"{count(len(cells), 'cell')} in {cells[0].path.parent}{earlier}")
        with self._live if self._console.is_interactive else nullcontext():
            yield
        if todo:
            self.say(f"{self._tally}, in {duration(monotonic() - start)}")

    def began(self, cell: Cell, round_: int) -> None:
        self._tally.began(cell, round_)
        self._bars[cell.path] = cell, RunStatus(round_)

    def advanced(self, cell: Cell, progress: Progress) -> None:
        for note in progress.notes:
            self.note(note)
        _, status = self._bars[cell.path]
        status.update(progress)
        self._tally.advanced(cell, status.round)

    def retried(self, cell: Cell, cause: str) -> None:
        self._tally.paused(cell)
        del self._bars[cell.path]
        self.say(f"{cell.label}: will be tried again: {_first_line(cause)}", "yellow")

    def ended(self, cell: Cell, run: Run) -> None:
        if run.result and run.status == "failed":
            self.failed(cell, run.result["error"])
        else:
            outcome = [run.score(), "diverged" if run.status == "diverged" else "", *run.caveats]
            self._close(cell, ", ".join(filter(None, outcome)), failed=False)

    def failed(self, cell: Cell, cause: str) -> None:
        self.failures.setdefault(_first_line(cause), []).append(cell.label)
        self._close(cell, f"failed: {_first_line(cause)}", failed=True)

    def left(self, cell: Cell) -> None:
        self._tally.left(cell)

    def tick(self) -> None:
        if not self._console.is_interactive:
            if self._is_too_quiet:
                self.say(self._status())
        elif monotonic() - self._drew > 0.2:
            self._live.update(self._picture(), refresh=True)
            self._drew = monotonic()

    def _close(self, cell: Cell, outcome: str, failed: bool) -> None:
        tally = self._tally
        tally.ended(cell, failed)
        self._bars.pop(cell.path, None)
        line = f"[{tally.done + tally.failed}/{tally.total}] {cell.label}: {outcome}"
        if not self._console.is_interactive and (left := tally.seconds_left()):
            line += f" ({duration(left)} left)"
        self.say(line, "red" if failed else "")

    def _status(self) -> str:
        if not self._bars:
            return f"{self._tally}, waiting for an actor"
        left = self._tally.seconds_left()
        return f"{self._tally}, {duration(left)} left" if left else str(self._tally)

    def _picture(self) -> Group:
        table = Table.grid(Column(), Column(no_wrap=True), padding=(0, 2))
        for cell, status in list(self._bars.values())[:BARS]:
            round_, rounds = status.round, cell.settings.rounds
            words = f"{round_:>{len(str(rounds))}}/{rounds}  {cell.label}  {status.score}"
            table.add_row(ProgressBar(rounds, round_, width=20), Text(words, "dim"))
        whole = ProgressBar(1, self._tally.fraction, width=20)
        table.add_row(whole, Text(self._status(), "bold"))
        return Group(Text(), table)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
