"""How far a sweep is, and how long the rest will take."""

from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic

from fedro_flwr.sweep.plan import Cell


class Tally:
    """Work is counted in local steps, so that cells of different lengths can be compared."""

    def __init__(
        self, cells: Sequence[Cell], todo: Sequence[Cell], clock: Callable[[], float] = monotonic
    ) -> None:
        self.total, self.done, self.failed = len(cells), len(cells) - len(todo), 0
        self.elsewhere = 0
        self._all = sum(_steps_after(cell, 0) for cell in cells)
        self._left = {cell.path: _steps_after(cell, 0) for cell in todo}
        self.running: set[Path] = set()
        self._taken = 0  # The steps of this command, since a checkpoint's say nothing of the pace.
        self._clock = clock
        self._start: float | None = None
        self._latest = 0.0

    def began(self, cell: Cell, round_: int) -> None:
        self._start = self._clock() if self._start is None else self._start
        self.running.add(cell.path)
        self._left[cell.path] = _steps_after(cell, round_)

    def advanced(self, cell: Cell, round_: int) -> None:
        left = _steps_after(cell, round_)
        self._taken += self._left[cell.path] - left
        self._left[cell.path], self._latest = left, self._clock()

    def paused(self, cell: Cell) -> None:
        self.running.discard(cell.path)

    def ended(self, cell: Cell, failed: bool) -> None:
        self.paused(cell)
        del self._left[cell.path]
        self.failed += failed
        self.done += not failed

    def left(self, cell: Cell) -> None:
        self._all -= self._left.pop(cell.path)
        self.total -= 1
        self.elsewhere += 1

    @property
    def fraction(self) -> float:
        return 1 - sum(self._left.values()) / max(self._all, 1)

    def seconds_left(self) -> float | None:
        if self._start is None or not self._taken:
            return None
        return sum(self._left.values()) * (self._latest - self._start) / self._taken

    def __str__(self) -> str:
        others = {"running": len(self.running), "failed": self.failed}
        others["more left to other commands"] = self.elsewhere
        rest = "".join(f", {count} {state}" for state, count in others.items() if count)
        return f"{self.done} of {self.total} done{rest}"


def _steps_after(cell: Cell, round_: int) -> int:
    settings = cell.settings
    return (settings.rounds - round_) * settings.per_round * settings.local_steps
