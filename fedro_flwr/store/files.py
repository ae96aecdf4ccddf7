"""Reads and writes a folder's text files. Reading a damaged file raises `Damaged`."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from fedro_flwr._util.files import write_atomically
from fedro_flwr.errors import UsageError
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.layout import FORMAT, RESULT, ROUNDS, SWEEP, Damaged, Row, check_format
from fedro_flwr.store.migrations import upgrade_config

ENDINGS = ("finished", "diverged", "failed")


def read_config(file: Path) -> dict[str, Any]:
    with reading(file):
        config = _versioned(file, _parse_yaml)
        # Lost settings would pass for defaults, so require `execution`, which follows them.
        _require("execution" in config and config["settings"].keys(), "it is cut short")
        config = upgrade_config(config, config["format"])
        return config | {"metrics": [asdict(Metric(**each)) for each in config["metrics"]]}


def begins_as_ours(config: Path) -> bool:
    """Whether a config.yaml is a run's. Other programs use that name too, some with a `format`."""
    return config.is_file() and bool(re.match(rb"format: \d+\s+settings:", config.read_bytes()))


def read_result(folder: Path) -> dict[str, Any] | None:
    """The contents of result.json, or None if the run has not ended."""
    if not (folder / RESULT).exists():
        return None
    with reading(folder / RESULT) as file:
        result = _versioned(file, json.loads)
        _require(result.get("status") in ENDINGS, "it has no status")
        _require(0 <= (result["accuracy"] or 0) <= 1, "its accuracy is no fraction")
        needed = {"error"} if result["status"] == "failed" else {"rounds", "seconds"}
        _require(needed <= result.keys(), f"it has no {min(needed - result.keys(), default=None)}")
        return result


def read_rounds(folder: Path, done: int | None) -> list[Row]:
    """The rows of rounds.csv. `done` is the number of rounds, or None if there is no result."""
    if done is None and not (folder / ROUNDS).exists():
        return []
    with reading(folder / ROUNDS) as file:
        lines = file.read_text("utf-8-sig").splitlines(keepends=True)
        if done is None and lines and not lines[-1].endswith("\n"):
            lines.pop()  # The last line is still being written.
        rows = [{key: _number(text) for key, text in row.items()} for row in csv.DictReader(lines)]
        expected = range(len(rows) if done is None else done + 1)
        _require(
            [row["round"] for row in rows] == [*expected], "rounds are missing or out of order"
        )
        return rows


def read_plan(folder: Path, on_damage: Callable[[str], object]) -> dict[str, Any]:
    """A sweep's `experiment`, `report` options and planned `cells`. No result depends on them."""
    empty: dict[str, Any] = {"experiment": None, "report": {}, "cells": []}
    if not (folder / SWEEP).exists():
        return empty
    try:
        with reading(folder / SWEEP) as file:
            plan = empty | _versioned(file, json.loads)
            return plan | {"report": dict(plan["report"]), "cells": [*map(str, plan["cells"])]}
    except Damaged as error:
        on_damage(str(error))
        return empty


def write_json(file: Path, content: Mapping[str, Any], version: int = FORMAT) -> None:
    text = json.dumps({"format": version, **content}, indent=2, allow_nan=False)
    write_atomically(file, text + "\n")


@contextmanager
def reading(file: Path, remedy: str = "") -> Iterator[Path]:
    """Turn an error in reading `file` into `Damaged`, with `remedy` at the end of its message."""
    try:
        yield file
    except Damaged as error:
        raise Damaged(error.file, error.cause, remedy) from error
    except UsageError:
        raise
    except KeyError as error:
        raise Damaged(file, f"it has no {error}", remedy) from error
    except (OSError, ValueError, TypeError, AttributeError, csv.Error, yaml.YAMLError) as error:
        raise Damaged(file, str(error)[:200], remedy) from error


def _versioned(file: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    data = file.read_bytes()
    _require(data.strip(), "it is empty")
    return check_format(parse(data), file)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _parse_yaml(data: bytes) -> Any:
    return yaml.load(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _number(text: str) -> float | int | None:
    if text == "":
        return None
    return int(text) if text.lstrip("-").isdecimal() else float(text)
