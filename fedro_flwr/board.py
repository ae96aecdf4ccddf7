"""What a command shows while it works: lines, and in a terminal live bars below them."""

from collections.abc import Hashable
from time import monotonic
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from fedro_flwr._util.words import escape

QUIET_SECONDS = 60  # The longest that a log stays silent.
MOST_BARS = 13  # One bar for the whole work, and a dozen for its pieces.


class Board:
    """Lines and bars. The bars show while the board is entered, and never in a log or a pipe."""

    def __init__(self, console: Console | None = None, keep_bars: bool = False) -> None:
        self._console = console or Console(highlight=False, force_jupyter=False)
        self.is_live = self._console.is_interactive
        self._bars = bars.Progress(
            bars.BarColumn(20),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=not keep_bars,
        )
        self._tasks: dict[Hashable, bars.TaskID] = {}
        self._spoke, self._noted = monotonic(), set[str]()

    def __enter__(self) -> Self:
        if self.is_live:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.is_live:
            self._bars.stop()

    def say(self, line: str, style: str = "") -> None:
        self._console.print(Text(escape(line), style), soft_wrap=True)
        self._spoke = monotonic()

    def warn(self, warning: str) -> None:
        self.say(f"warning: {warning}", "yellow")

    def note(self, note: str) -> None:
        """Say a note only once, however many runs have it."""
        if note not in self._noted:
            self._noted.add(note)
            self.say(note)

    def show(self, key: Hashable, fraction: float, words: str) -> None:
        """Draw the bar of this key, if there is room for it."""
        if key not in self._tasks and len(self._tasks) < MOST_BARS:
            self._tasks[key] = self._bars.add_task("", total=1)
        if key in self._tasks:
            self._bars.update(self._tasks[key], completed=fraction, description=escape(words))

    def hide(self, key: Hashable) -> None:
        if key in self._tasks:
            self._bars.remove_task(self._tasks.pop(key))

    def show_whole(self, fraction: float, words: str) -> None:
        """Draw the bar of the whole work. A log gets its words once it has been silent for long."""
        self.show(None, fraction, words)
        if not self.is_live and monotonic() - self._spoke > QUIET_SECONDS:
            self.say(words)
