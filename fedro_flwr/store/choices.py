"""The entry `tuned` of sweep.json, which says whose step sizes were chosen by trials."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from fedro_flwr._util.words import show
from fedro_flwr.settings import Settings
from fedro_flwr.store.files import read_plan
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.reading import Run


@dataclass(frozen=True)
class Choice:
    cell: str  # The name of the folder of the winner's full run.
    candidates: Sequence[float]
    shortening: int  # The full run has this many times the rounds of a trial.
    metric: str  # The label of the metric that decided.

    def __str__(self) -> str:
        return (
            f"the best of {', '.join(map(show, self.candidates))} by {self.metric} in trials of "
            f"1/{self.shortening} of the rounds"
        )


def with_choices(plan: Mapping[str, Any], new: Iterable[tuple[Settings, Choice]]) -> dict[str, Any]:
    """The entry for sweep.json. A new choice replaces an earlier one for the same experiment."""
    choices = _read(plan) | {cell_name(s.identity() | {"lr": None}): each for s, each in new}
    return {"tuned": {name: asdict(each) for name, each in choices.items()}} if choices else {}


def choices_of(runs: Sequence[Run]) -> list[Choice | None]:
    """For each run, the choice that it has won. The report's survey names a damaged file."""
    won = {
        folder / choice.cell: choice
        for folder in {run.path.parent for run in runs}
        for choice in _read(read_plan(folder, lambda damage: None)).values()
    }
    return [won.get(run.path) for run in runs]


def _read(plan: Mapping[str, Any]) -> dict[str, Choice]:
    with suppress(KeyError, AttributeError, TypeError):
        return {name: Choice(**each) for name, each in plan["tuned"].items()}
    return {}
