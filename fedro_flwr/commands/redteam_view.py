"""What a red team shows while it runs: a line for each run, and in a terminal a bar below them."""

from rich import progress as bars

from fedro_flwr.commands.lines import Lines
from fedro_flwr.search.runs import Job
from fedro_flwr.store.journal import Journal


class View(Lines):
    """The search's `Watcher`."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal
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

    def __enter__(self) -> "View":
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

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
        if not self._console.is_interactive and self._is_too_quiet:
            self.say(f"  {self._done} of {self._runs} done")
