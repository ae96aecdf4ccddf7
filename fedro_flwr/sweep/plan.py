"""The cells that a command asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedro_flwr.config.settings import Execution, Settings
from fedro_flwr.runs.identity import Science, cell_name, differences
from fedro_flwr.runs.writing import RunFolder


@dataclass(frozen=True)
class Cell:
    path: Path
    settings: Settings
    label: str  # what sets it apart from the other cells

    @property
    def done(self) -> bool:
        return RunFolder(self.path, self.settings).done


@dataclass(frozen=True)
class Plan:
    out: Path
    cells: tuple[Cell, ...]
    experiment: str | None = None
    report: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(out: Path, grid: Iterable[Settings], **about: Any) -> "Plan":
        """One cell for each distinct experiment in `grid`, in its order."""
        distinct: dict[str, Settings] = {}
        for settings in grid:
            local = replace(settings.execution, engine="local")  # a cell is one actor's work
            distinct.setdefault(cell_name(settings.science()), replace(settings, execution=local))
        sciences = {name: settings.science() for name, settings in distinct.items()}
        swept = _swept(list(sciences.values()))
        cells = (
            Cell(out / name, settings, _label(sciences[name], swept) or name)
            for name, settings in distinct.items()
        )
        return Plan(out, tuple(cells), **about)

    @property
    def execution(self) -> Execution:
        """The cells share one pool, so its device and resources are the same for all."""
        return self.cells[0].settings.execution


def _swept(sciences: list[Science]) -> set[str]:
    keys = {key for science in sciences for key in differences(sciences[0], science)}
    attacks = {science["attack"] for science in sciences if science["f"]}
    return keys if len(attacks) > 1 else keys - {"attack"}  # where it only follows f=0


def _label(science: Science, swept: set[str]) -> str:
    return " ".join(f"{key}={value}" for key, value in science.items() if key in swept)
