"""The names of a run's files, and the version of what they hold."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedro_flwr.errors import UsageError

FORMAT = 4

CONFIG = "config.yaml"
ROUNDS = "rounds.csv"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
PREPARATION = "preparation.json"
RESULT = "result.json"  # This file is written last, and shows that the run has ended.
CURVE = "curve.png"
SWEEP = "sweep.json"
LOCK, REPORT_LOCK = ".lock", ".report.lock"

PAGE, RESULTS, FIGURES = "report.html", "results.csv", "figures"
TABLE_CSV, TABLE_MARKDOWN, TABLE_LATEX = "table.csv", "table.md", "table.tex"
_REPORT = PAGE, RESULTS, TABLE_CSV, TABLE_MARKDOWN, TABLE_LATEX
_FIGURE = re.compile(
    r"(tradeoff|heatmap|attacks|curves|error_ratio|spread|classes|votes|influence|clients"
    r"|shares|number\d+|theorem\d)"
    r"(-page\d+)?(-task\d+)?(-of-\w+)?(-narrow)?\.(png|pdf)"
)

Row = dict[str, float | int | None]
"""One round of rounds.csv. Round 0 is the starting model."""

OWN_NUMBER = "rule_"  # The prefix of the column for each number that a user's rule returns.
FIT_NUMBER = "fit_"  # The same for each number that the clients report with their updates.


class Damaged(UsageError):
    """A file is not as it was written. The message names it, and says what is wrong."""

    def __init__(self, file: Path | str, cause: object, remedy: str = "") -> None:
        super().__init__(f"{file} is damaged ({' '.join(str(cause).split())}){remedy}")
        self.file, self.cause = file, cause


def check_format(content: Any, where: Path | str, newest: int = FORMAT) -> dict[str, Any]:
    """Return what was read from `where`, if this version understands it."""
    version = content.get("format") if isinstance(content, Mapping) else None
    if not isinstance(version, int):
        raise Damaged(where, "it has no format version, so it may be another program's")
    if version > newest:
        raise UsageError(f"{where} has format {version}, newer than {newest}: upgrade fedro-flwr")
    return dict(content)


def figure_files(folder: Path) -> list[str]:
    """The figures that a report has left. Files of other names are the user's."""
    names = (file.name for file in (folder / FIGURES).glob("*"))
    return [f"{FIGURES}/{name}" for name in names if _FIGURE.fullmatch(name)]


def report_files(folder: Path) -> list[str]:
    return [*_REPORT, *figure_files(folder)]
