"""Finds an experiment's folder among the folders of other runs."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from fedro_flwr.settings import Settings
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.layout import CONFIG
from fedro_flwr.store.reading import find_runs


class Folders:
    """The run folders under one parent.

    Format 1 let some keys without effect, such as `alpha` under `partition=iid`, into a folder's
    name. Such a folder is the same experiment, and is found by what it holds.
    """

    def __init__(self, parent: Path, taken: Collection[str] = ()) -> None:
        """`taken` holds folder names of today's format. Those folders need not be opened."""
        self._parent, self._runs_in = parent, cache(find_runs)
        self._others = dict[str, list[Path]]()
        for config in sorted(parent.glob(f"*/{CONFIG}")):
            if config.parent.name not in taken:
                self._others.setdefault(_family(config.parent.name), []).append(config.parent)

    def of(self, settings: Settings) -> Path:
        path = self._parent / cell_name(settings.identity())
        if (path / CONFIG).exists():
            return path
        family = self._others.get(_family(path.name), ())
        runs = (run for folder in family for run in self._runs_in(folder))
        same = [run for run in runs if not run.differences(settings)]
        return max(same, key=lambda run: run.has_result).path if same else path


def _family(name: str) -> str:
    """The part of a folder's name that is the same in every format: rule, attack, f and f̂."""
    return name.rpartition("-alpha")[0]
