"""Where an experiment's folder is, among others."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.layout import CONFIG
from fedro_flwr.store.reading import Run


class Folders:
    """The run folders under one parent.

    Format 1 let some keys without effect, such as `alpha` under `partition=iid`, into a folder's
    name. Such a folder is the same experiment, and is found by what it holds.
    """

    def __init__(self, parent: Path, taken: Collection[str] = ()) -> None:
        """`taken` are names that are known to be today's, so that they need not be opened."""
        self._parent, self._open = parent, cache(_open)
        self._others = dict[str, list[Path]]()
        for config in sorted(parent.glob(f"*/{CONFIG}")):
            if config.parent.name not in taken:
                self._others.setdefault(_family(config.parent.name), []).append(config.parent)

    def of(self, settings: Settings) -> Path:
        path = self._parent / cell_name(settings.identity())
        if (path / CONFIG).exists():
            return path
        runs = filter(None, map(self._open, self._others.get(_family(path.name), ())))
        same = [run for run in runs if not run.differences(settings)]
        return max(same, key=lambda run: run.has_result).path if same else path


def _family(name: str) -> str:
    """The rule, the attack, f and f̂, which no format has spelt differently."""
    return name.rpartition("-alpha")[0]


def _open(path: Path) -> Run | None:
    with suppress(UsageError):
        return Run.open(path)
    return None
