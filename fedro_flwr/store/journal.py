"""A red team's folder. Its journal holds every run that has ended, so that a search can resume."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from fedro_flwr._util.files import remove, write_atomically
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.files import reading, write_json
from fedro_flwr.store.identity import BASELINE, cell_name, differences
from fedro_flwr.store.layout import check_format
from fedro_flwr.store.lock import locked
from fedro_flwr.store.migrations import as_begun, as_spelt_in_3, upgrade_settings_3
from fedro_flwr.store.writing import config_text

FORMAT = 2
JOURNAL, VERDICT, WORST = "journal.json", "redteam.json", "worst.yaml"


class Outcome(NamedTuple):
    """How one run ended. Its values are those of the task's first metric."""

    # The status is finished, diverged, frozen (never trained), stopped (as hopeless) or failed.
    status: str
    halfway: float | None = None
    final: float | None = None  # This is also None if the value is not finite.
    error: str | None = None

    @property
    def has_result(self) -> bool:
        return self.status in ("finished", "diverged", "frozen")


class Journal:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings = folder, settings
        self.points: list[dict[str, Any]] = []  # The trials' points, in the order proposed.
        # The metrics and the number of classes are known after the first run.
        self.metrics: tuple[Metric, ...] = ()
        self.classes = 0
        self._outcomes: dict[str, Outcome] = {}

    @classmethod
    @contextmanager
    def claim(cls, folder: Path, settings: Settings, overwrite: bool) -> Iterator["Journal"]:
        """With `overwrite`, the earlier search stays until this one has a run to record."""
        with locked(folder):
            journal = cls(folder, settings)
            if not (folder / JOURNAL).exists():
                if names := [name for name in (VERDICT, WORST) if (folder / name).exists()]:
                    raise UsageError(f"{folder} holds {names[0]} of something else; change out=")
            elif not overwrite:
                journal._read()
            yield journal

    def outcome(self, run: Settings) -> Outcome | None:
        return self._outcomes.get(_name(run))

    def record(self, run: Settings, outcome: Outcome) -> None:
        self._outcomes[_name(run)] = outcome
        remove(self.folder, (VERDICT, WORST))  # An earlier verdict would pass for this search's.
        content = {
            "format": FORMAT,
            "settings": self.settings.identity(),
            "code": dict(self.settings.code),
            "metrics": [*map(asdict, self.metrics)],
            "classes": self.classes,
            "points": self.points,
            "runs": {name: each._asdict() for name, each in self._outcomes.items()},
        }
        # The whole journal is written after every run, and indenting it would double that time.
        write_atomically(self.folder / JOURNAL, json.dumps(content) + "\n")

    def conclude(self, verdict: Mapping[str, Any], worst: Settings) -> None:
        write_atomically(self.folder / WORST, config_text(worst, self.metrics))
        write_json(self.folder / VERDICT, verdict, FORMAT)

    def _read(self) -> None:
        with reading(self.folder / JOURNAL, "; add overwrite=true to start over") as file:
            content = check_format(json.loads(file.read_bytes()), file, FORMAT)
            self.points = [*map(_point, content["points"])]
            self.classes, stored = int(content["classes"]), BASELINE | content["settings"]
            stored = upgrade_settings_3(stored) if content["format"] == 1 else stored
            s = self.settings = as_begun(self.settings, stored)
            self.metrics = tuple(Metric(**each) for each in content["metrics"])
            self._outcomes = {name: Outcome(**each) for name, each in content["runs"].items()}
            other = differences(stored, s.identity(), s.idle)
            edited = [name for name in s.code if content["code"].get(name) != s.code[name]]
        if other or edited:
            what = f"another {other[0]}" if other else f"other code for {edited[0]}"
            raise UsageError(
                f"{self.folder} holds a search with {what}; change out=, or add overwrite=true"
            )


def _name(run: Settings) -> str:
    """A run's key in the journal, which is the same in every format."""
    return cell_name(as_spelt_in_3(run.identity()))


def _point(stored: Any) -> dict[str, Any]:
    """A point becomes an attack's options, where anything but a plain value could name code."""
    point = dict(stored)
    if not all(name.isalpha() and isinstance(x, str | int | float) for name, x in point.items()):
        raise ValueError("a trial is no set of plain values")
    return point
