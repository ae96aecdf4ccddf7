"""The lines that a sweep and a red team both print while Ray works."""

from time import monotonic

from rich.console import Console
from rich.text import Text

from fedro_flwr._util.words import escape
from fedro_flwr.cluster.placement import Placement

QUIET_SECONDS = 60  # the longest that a log stays silent


class Lines:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False, force_jupyter=False)
        self._spoke, self._noted = monotonic(), set[str]()

    def say(self, line: str, style: str = "") -> None:
        self._console.print(Text(escape(line), style), soft_wrap=True)
        self._spoke = monotonic()

    def warn(self, warning: str) -> None:
        self.say(f"warning: {warning}", "yellow")

    def note(self, note: str) -> None:
        """Said once, however many runs have it."""
        if note not in self._noted:
            self._noted.add(note)
            self.say(note)

    def placed(self, placement: Placement) -> None:
        self.say(f"Ray: {placement}")

    @property
    def _is_too_quiet(self) -> bool:
        return monotonic() - self._spoke > QUIET_SECONDS
