"""results.csv: one line for each run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedro_flwr.reporting.cells import plain
from fedro_flwr.reporting.formats.sheet import sheet
from fedro_flwr.reporting.output import publish
from fedro_flwr.reporting.words import rank
from fedro_flwr.store import Run

RESULTS = "results.csv"

_SETTINGS = ("strategy", "attack", "n", "f", "fhat", "alpha", "seed")
_MEASURES = ("accuracy", "loss", "train_loss", "seconds")


def write_results(folder: Path, runs: Iterable[Run]) -> Path:
    lines = sorted(map(_line, runs), key=lambda line: rank(line[key] for key in _SETTINGS))
    return publish(folder, RESULTS, sheet(lines, first=[*_SETTINGS, "status", *_MEASURES]))


def _line(run: Run) -> dict[str, Any]:
    result = run.result or {}
    return {
        "status": run.status,
        **{key: result.get(key) for key in _MEASURES},
        "rounds_done": result.get("rounds"),
        "cell": run.path.resolve().name,
        "error": result.get("error"),
        **{key: plain(value) for key, value in run.settings.items()},
    }
