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
from fedro_flwr.store.files import reading
from fedro_flwr.store.identity import cell_name, differences
from fedro_flwr.store.layout import Damaged, check_format
from fedro_flwr.store.lock import locked
from fedro_flwr.store.writing import config_text

FORMAT = 1
JOURNAL, VERDICT, WORST = "journal.json", "redteam.json", "worst.yaml"


class Outcome(NamedTuple):
    """Of one run, in the task's first metric."""

    status: str  # finished, diverged, frozen (it never trained), stopped (as hopeless) or failed
    halfway: float | None = None
    final: float | None = None  # None where it is not finite, too
    error: str | None = None

    @property
    def has_result(self) -> bool:
        return self.status in ("finished", "diverged", "frozen")


class Journal:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self._settings = folder, settings
        self.points: list[dict[str, Any]] = []  # of the trials, in the order of their proposal
        self.metrics: tuple[Metric, ...] = ()  # these two are known after the first run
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
        return self._outcomes.get(cell_name(run.identity()))

    def record(self, run: Settings, outcome: Outcome) -> None:
        self._outcomes[cell_name(run.identity())] = outcome
        remove(self.folder, (VERDICT, WORST))  # they would pass for this search's
        content = {
            "format": FORMAT,
            "settings": self._settings.identity(),
            "code": dict(self._settings.code),
            "metrics": [*map(asdict, self.metrics)],
            "classes": self.classes,
            "points": self.points,
            "runs": {name: each._asdict() for name, each in self._outcomes.items()},
        }
        write_atomically(self.folder / JOURNAL, json.dumps(content, indent=1) + "\n")

    def conclude(self, verdict: Mapping[str, Any], worst: Settings) -> None:
        write_atomically(self.folder / WORST, config_text(worst, self.metrics))
        content = json.dumps({"format": FORMAT, **verdict}, indent=2, allow_nan=False)
        write_atomically(self.folder / VERDICT, content + "\n")

    def _read(self) -> None:
        s, file = self._settings, self.folder / JOURNAL
        try:
            with reading(file):
                content = check_format(json.loads(file.read_bytes()), file, FORMAT)
                self.points, self.classes = [*map(dict, content["points"])], int(content["classes"])
                self.metrics = tuple(Metric(**each) for each in content["metrics"])
                self._outcomes = {name: Outcome(**each) for name, each in content["runs"].items()}
                other = differences(content["settings"], s.identity(), s.idle)
                edited = [name for name in s.code if content["code"].get(name) != s.code[name]]
        except Damaged as error:
            raise Damaged(file, error.cause, "; add overwrite=true to start over") from error
        if other or edited:
            what = f"another {other[0]}" if other else f"other code for {edited[0]}"
            raise UsageError(
                f"{self.folder} holds a search with {what}; change out=, or add overwrite=true"
            )
