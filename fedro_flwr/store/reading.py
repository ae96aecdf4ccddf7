"""Run folders as readers see them. Reading takes no lock, and works while a run goes on."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from fedro_flwr.errors import UsageError
from fedro_flwr.store.identity import DEFAULTS
from fedro_flwr.store.layout import CONFIG, RESULT, ROUNDS, Row, check_format


@dataclass(frozen=True)
class Run:
    """One run: `settings` by command-line key, `result` as in result.json, and `rounds`."""

    path: Path
    settings: dict[str, Any]
    result: dict[str, Any] | None  # None until the run has ended

    @staticmethod
    def open(path: Path | str) -> "Run":
        path = Path(path)
        settings = DEFAULTS | read_versioned(path / CONFIG, _parse_yaml)["settings"]
        ended = (path / RESULT).exists()
        return Run(path, settings, read_versioned(path / RESULT) if ended else None)

    @property
    def status(self) -> str:
        """`finished`, `diverged`, `failed` or `unfinished`."""
        return self.result["status"] if self.result else "unfinished"

    @property
    def accuracy(self) -> float | None:
        return self.result.get("accuracy") if self.result else None

    @cached_property
    def rounds(self) -> list[Row]:
        """The rows of rounds.csv. A value that was not measured is None."""
        file = self.path / ROUNDS
        lines = file.read_text("utf-8-sig").splitlines(keepends=True) if file.exists() else []
        if self.result is None and lines and not lines[-1].endswith("\n"):
            lines.pop()  # still being written
        try:
            return [{k: _number(v) for k, v in row.items()} for row in csv.DictReader(lines)]
        except (ValueError, TypeError) as error:
            raise UsageError(f"{file} is damaged: {error}") from error


def find_runs(folder: Path | str) -> list[Run]:
    """The run in `folder`, or the cells of the sweep in it."""
    folder = Path(folder)
    if (folder / CONFIG).exists():
        return [Run.open(folder)]
    return [Run.open(config.parent) for config in sorted(folder.glob(f"*/{CONFIG}"))]


def read_versioned(file: Path, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    try:
        content = parse(file.read_text("utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read {file}: {' '.join(str(error).split())}") from error
    return check_format(content, file)


def _parse_yaml(text: str) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _number(text: str | None) -> float | int | None:
    if not text:
        return None
    return int(text) if text.lstrip("-").isdecimal() else float(text)
