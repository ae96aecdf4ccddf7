"""What a red team shows while it runs: a line for each run, and in a terminal a bar below them."""

from time import monotonic

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from fedro_flwr._util.words import escape
from fedro_flwr.cluster.placement import Placement
from fedro_flwr.commands.sweep_view import QUIET_SECONDS
from fedro_flwr.search.runs import Job
from fedro_flwr.store.journal import Journal


class View:
    """The search's `Watcher`."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._console = journal, Console(highlight=False, force_jupyter=False)
        self._bar = bars.Progress(
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("")
        self._done = self._runs = 0
        self._spoke, self._noted = monotonic(), set[str]()

    def __enter__(self) -> "View":
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def say(self, line: str, style: str = "") -> None:
        self._console.print(Text(escape(line), style), soft_wrap=True)
        self._spoke = monotonic()

    def warn(self, warning: str) -> None:
        self.say(f"warning: {warning}", "yellow")

    def note(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            self.say(note)

    def placed(self, placement: Placement) -> None:
        self.say(f"Ray: {placement}")

    def stage(self, title: str, runs: int) -> None:
        self._done, self._runs = 0, runs
        self._bar.update(self._task, total=runs, completed=0)
        self.say(title, "bold")

    def ended(self, job: Job, played: bool) -> None:
        self._done += 1
        self._bar.update(self._task, completed=self._done)
        if played and (outcome := job.outcome):
            shown = outcome.status
            if outcome.final is not None:
                shown = self._journal.metrics[0].show(outcome.final)
            place = f"{self._done:>{len(str(self._runs))}}/{self._runs}"
            self.say(f"  [{place}] {shown:>8}  {job.label}", "red" if outcome.error else "")

    def tick(self) -> None:
        if not self._console.is_interactive and monotonic() - self._spoke > QUIET_SECONDS:
            self.say(f"  {self._done} of {self._runs} done")
