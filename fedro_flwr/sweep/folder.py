"""A sweep's folder. Several commands may share it, since each cell has its own lock."""

import json
from collections.abc import Callable
from pathlib import Path

from fedro_flwr._util.files import remove, write_atomically
from fedro_flwr.errors import UsageError
from fedro_flwr.store.choices import with_choices
from fedro_flwr.store.files import read_plan
from fedro_flwr.store.layout import CONFIG, FORMAT, SWEEP, report_files
from fedro_flwr.store.lock import locked
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep.plan import Plan

_PATIENCE = 600  # The seconds to wait for the lock, since a job array's commands start at once.


def enrol(plan: Plan, warn: Callable[[str], object] = print) -> None:
    """Add the plan to what other commands have asked for."""
    refuse_single_run(plan.out)
    with locked(plan.out, _PATIENCE):
        refuse_single_run(plan.out)
        earlier = read_plan(plan.out, lambda damage: warn(f"{damage}; it is written anew"))
        warnings: list[str] = []
        for folder in () if plan.overwrite else (cell.folder for cell in plan.cells):
            folder.check_code()
            warnings += folder.warnings
        for warning in dict.fromkeys(warnings):
            warn(warning)
        names = [*earlier["cells"], *(cell.path.name for cell in plan.cells)]
        content = {
            "format": FORMAT,
            "experiment": plan.experiment or earlier["experiment"],
            "report": {**earlier["report"], **plan.report},
            "cells": list(dict.fromkeys(names)),
        }
        choices = ((cell.settings, cell.choice) for cell in plan.cells if cell.choice)
        content |= with_choices(earlier, choices)
        write_atomically(plan.out / SWEEP, json.dumps(content, indent=2) + "\n")


def discard(plan: Plan) -> None:
    """All cells are cleared before any runs, so that no old result can pass for a new one."""
    for cell in plan.cells:
        if cell.path.exists():
            with RunFolder.claim(cell.path, cell.settings, overwrite=True) as folder:
                folder.discard()
    remove(plan.out, report_files(plan.out))


def refuse_single_run(out: Path) -> None:
    if (out / CONFIG).exists():
        raise UsageError(f"{out} holds a single run, not a sweep; change out=")
