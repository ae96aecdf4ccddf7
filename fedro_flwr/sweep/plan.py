"""The cells that a command asks for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedro_flwr._util.words import show
from fedro_flwr.settings import Execution, Settings
from fedro_flwr.store.choices import Choice
from fedro_flwr.store.identity import Identity, cell_name, differences
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.writing import RunFolder

_MOST_KEYS = 8  # Up to this many swept keys, a label shows them all.


@dataclass(frozen=True)
class Cell:
    path: Path
    settings: Settings
    label: str  # The keys and values that set the cell apart from the others.
    choice: Choice | None = None  # How its step size was chosen, if it was tuned.

    @property
    def folder(self) -> RunFolder:
        """The cell's folder, for reading. Only `RunFolder.claim` gives one that may be written."""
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
            local = replace(settings.execution, engine="local")  # A cell is one actor's work.
            distinct.setdefault(cell_name(settings.identity()), replace(settings, execution=local))
        identities = {name: settings.identity() for name, settings in distinct.items()}
        swept = _swept(list(identities.values()))
        usual, folders = _usual([*identities.values()], swept), Folders(out, taken=distinct)
        cells = (
            Cell(folders.of(settings), settings, _label(identities[name], swept, usual) or name)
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
    # The attack is not swept if it differs only because f=0 has none.
    return keys if len(attacks) > 1 else keys - {"attack"}


def _label(identity: Identity, swept: set[str], usual: Identity) -> str:
    shown = (key for key in identity if key in swept and show(identity[key]) != usual.get(key))
    return " ".join(f"{key}={show(identity[key])}" for key in shown)


def _usual(identities: list[Identity], swept: set[str]) -> Identity:
    """Where many keys are swept, a label leaves out the values that most cells have."""
    if len(swept) <= _MOST_KEYS:
        return {}
    values = {key: [each.get(key) for each in identities] for key in swept - {"strategy", "seed"}}
    commonest = {key: Counter(map(show, each)).most_common(1)[0] for key, each in values.items()}
    return {key: text for key, (text, times) in commonest.items() if 2 * times > len(identities)}
