"""Stored runs -> one DataFrame -> tables and figures. docs/reports.md shows them."""

from pathlib import Path
from typing import Any

__all__ = ["report"]


def report(folder: Path | str, **options: Any) -> Path:
    """Write the tables, figures and page of the run or sweep in `folder`, and print the tables.

    The options are `rows` and `columns` (lists of keys), `metric`, `paper` and `note`; those left
    out come from the sweep. Works while the sweep is still running. Returns report.html's path.
    """
    from fedro_flwr.reporting.build import build  # pandas and matplotlib are slow to import

    return build(Path(folder), options)
