"""What a sweep shows while it runs: live bars in a terminal, plain lines anywhere else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from rich.console import Console

from fedro_flwr._util.words import count, duration
from fedro_flwr.board import Board
from fedro_flwr.simulation.status import RunStatus
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.plan import Cell
from fedro_flwr.sweep.tally import Tally


class View(Board):
    def __init__(self, console: Console | None = None) -> None:
        super().__init__(console)
        self.failures: dict[str, list[str]] = {}  # The labels of the failed cells, by cause.
        self._tally, self._running = Tally((), ()), dict[Path, RunStatus]()

    @contextmanager
    def showing(self, cells: Sequence[Cell], todo: Sequence[Cell]) -> Iterator[None]:
        self._tally, start = Tally(cells, todo), monotonic()
        earlier = f", {self._tally.done} done already" if self._tally.done else ""
        self.say(f"{count(len(cells), 'cell')} in {cells[0].path.parent}{earlier}")
        with self:
            self.tick()
            yield
        if todo:
            self.say(f"{self._tally}, in {duration(monotonic() - start)}")

    def began(self, cell: Cell, round_: int) -> None:
        self._tally.began(cell, round_)
        self._running[cell.path] = RunStatus(round_)
        self._draw(cell)

    def advanced(self, cell: Cell, progress: Progress) -> None:
        for note in progress.notes:
            self.note(note)
        self._running[cell.path].update(progress)
        self._tally.advanced(cell, self._running[cell.path].round)
        self._draw(cell)

    def retried(self, cell: Cell, cause: str) -> None:
        self._tally.paused(cell)
        self.hide(cell.path)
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
        left = self._tally.seconds_left()
        outlook = f", {duration(left)} left" if left else ""
        outlook = outlook if self._tally.running else ", waiting for an actor"
        self.show_whole(self._tally.fraction, f"{self._tally}{outlook}")

    def _draw(self, cell: Cell) -> None:
        status, rounds = self._running[cell.path], cell.settings.rounds
        words = f"{status.round:>{len(str(rounds))}}/{rounds}  {cell.label}  {status.score}"
        self.show(cell.path, status.round / rounds, words)

    def _close(self, cell: Cell, outcome: str, failed: bool) -> None:
        tally = self._tally
        tally.ended(cell, failed)
        self.hide(cell.path)
        line = f"[{tally.done + tally.failed}/{tally.total}] {cell.label}: {outcome}"
        if not self.is_live and (left := tally.seconds_left()):
            line += f" ({duration(left)} left)"
        self.say(line, "red" if failed else "")


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
