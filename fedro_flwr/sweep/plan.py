"""The cells that a command asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedro_flwr._util.words import show
from fedro_flwr.settings import Execution, Settings
from fedro_flwr.store.identity import Identity, cell_name, differences
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.writing import RunFolder


@dataclass(frozen=True)
class Cell:
    path: Path
    settings: Settings
    label: str  # what sets it apart from the other cells

    @property
    def folder(self) -> RunFolder:
        """To read. Only `RunFolder.claim` gives one that may be written."""
        return RunFolder(self.path, self.settings)

    @property
    def done(self) -> bool:
        return self.folder.done


@dataclass(frozen=True)
class Plan:
    out: Path
    cells: tuple[Cell, ...]
    experiment: str | None = None
    report: Mapping[str, Any] = field(default_factory=dict)
    overwrite: bool = False

    @staticmethod
    def of(out: Path, grid: Iterable[Settings], **about: Any) -> "Plan":
        """One cell for each distinct experiment in `grid`, in its order."""
        distinct: dict[str, Settings] = {}
        for settings in grid:
            local = replace(settings.execution, engine="local")  # a cell is one actor's work
            distinct.setdefault(cell_name(settings.identity()), replace(settings, execution=local))
        identities = {name: settings.identity() for name, settings in distinct.items()}
        swept = _swept(list(identities.values()))
        folders = Folders(out, taken=distinct)
        cells = (
            Cell(folders.of(settings), settings, _label(identities[name], swept) or name)
            for name, settings in distinct.items()
        )
        return Plan(out, tuple(cells), **about)

    @property
    def execution(self) -> Execution:
        """The cells share one pool, so its device and resources are the same for all."""
        return self.cells[0].settings.execution


def _swept(identities: list[Identity]) -> set[str]:
    keys = {key for identity in identities for key in differences(identities[0], identity)}
    attacks = {identity["attack"] for identity in identities if identity["f"]}
    return keys if len(attacks) > 1 else keys - {"attack"}  # where it only follows f=0


def _label(identity: Identity, swept: set[str]) -> str:
    return " ".join(f"{key}={show(value)}" for key, value in identity.items() if key in swept)
