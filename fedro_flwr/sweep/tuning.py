"""Short trials choose each cell's step size. They are a sweep of their own, in `out/trials`.

The choice depends only on the trials' stored results, so all commands that share them agree on it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil, inf
from pathlib import Path
from typing import Any

from fedro_flwr._util.words import count, show
from fedro_flwr.settings import Settings
from fedro_flwr.store.choices import Choice
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Cell, Plan

SHORTENING = 8  # docs/planning.md has the measurement behind this number.
_IN_ROUNDS = "rounds attack_start attack_stop attack_period attack_rename joins reconnects"


class Tuning:
    def __init__(self, plan: Plan, steps: Sequence[float]) -> None:
        self._plan, self._steps = plan, steps
        grid = (_trial(cell.settings, lr) for cell in plan.cells for lr in steps)
        trials = Plan.of(plan.out / "trials", grid, overwrite=plan.overwrite)
        cells = tuple(replace(each, label=f"trial {each.label}") for each in trials.cells)
        self.trials = replace(trials, cells=cells)
        self._named = {cell_name(each.settings.identity()): each for each in cells}

    def stages(self, say: Callable[[str], object]) -> Iterator[Plan]:
        """The plans to run, each after the one before: the trials, and then their winners.

        No command waits for another. The one that ends a cell's last trial finds its winner.
        """
        enrol(replace(self._plan, cells=()), say)  # This refuses a wrong `out` before any trial.
        say(str(self))
        yield self.trials
        begun = set[Path]()
        while new := tuple(cell for cell in self.chosen().cells if cell.path not in begun):
            begun |= {cell.path for cell in new}
            yield replace(self._plan, cells=new)
        if left := len(self._plan.cells) - len(begun):
            say(f"No lr yet for {count(left, 'cell')}: a trial failed, or another command runs it")

    def chosen(self) -> Plan:
        """The full runs of the cells whose trials have all ended."""
        return replace(self._plan, cells=tuple(filter(None, self.winners())))

    def winners(self) -> list[Cell | None]:
        """For each cell, its full run at the best step size, or None while a trial is missing."""
        folders = Folders(self._plan.out)
        return [self._winner(cell, folders) for cell in self._plan.cells]

    def _winner(self, cell: Cell, folders: Folders) -> Cell | None:
        runs = {}
        for lr in self._steps:
            trial = self._named[cell_name(_trial(cell.settings, lr).identity())].folder
            if not (trial.done and trial.stored):
                return None
            runs[lr] = trial.stored
        best = max(runs, key=lambda lr: (*_merit(runs[lr]), -lr))
        path = folders.of(settings := replace(cell.settings, lr=best))
        choice = Choice(path.name, self._steps, SHORTENING, runs[best].metrics[0].label)
        label = f"{cell.label} " if len(self._plan.cells) > 1 else ""
        return Cell(path, settings, f"{label}lr={show(best)}", choice)

    def __str__(self) -> str:
        steps = ", ".join(map(show, self._steps))
        return f"Trials of 1/{SHORTENING} of the rounds choose each cell's lr from {steps}"


def _trial(settings: Settings, lr: float) -> Settings:
    """The same experiment in fewer rounds. All seeds share the trials of seed 0."""
    rounds = {key: getattr(settings, key) for key in _IN_ROUNDS.split()}
    fewer: dict[str, Any] = {
        key: ceil(value / SHORTENING) for key, value in rounds.items() if value
    }
    return replace(settings, lr=lr, seed=0, **fewer)


def _merit(run: Run) -> tuple[bool, float]:
    """A trial that diverged loses to all that did not, whatever its last finite model scored."""
    metric = run.metrics[0]
    value = run.measured(metric.name)
    return run.status == "finished", -inf if value is None else metric.sign * value
