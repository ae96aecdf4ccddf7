"""The names of a run's files, and the version of what they hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedro_flwr.errors import UsageError

FORMAT = 1

CONFIG = "config.yaml"
ROUNDS = "rounds.csv"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
RESULT = "result.json"  # written last: with it, the run has ended
SWEEP = "sweep.json"
LOCK = ".lock"

Row = dict[str, float | int | None]
"""One round of rounds.csv. Round 0 is the starting model."""


def check_format(content: Any, where: Path | str) -> dict[str, Any]:
    """Return what was read from `where`, if this version understands it."""
    version = content.get("format") if isinstance(content, Mapping) else None
    if not isinstance(version, int):
        raise UsageError(f"{where} was not written by fedro-flwr: it has no format version")
    if version > FORMAT:
        raise UsageError(f"{where} has format {version}, newer than {FORMAT}: upgrade fedro-flwr")
    return dict(content)
