"""A sweep's folder as its one writer sees it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedro_flwr.errors import UsageError
from fedro_flwr.files import write_atomically
from fedro_flwr.store.layout import CONFIG, FORMAT, SWEEP
from fedro_flwr.store.lock import locked
from fedro_flwr.store.reading import read_versioned
from fedro_flwr.sweep.plan import Plan


@contextmanager
def claim(plan: Plan) -> Iterator[None]:
    """Lock the sweep's folder, and add the plan to what earlier commands asked for."""
    with locked(plan.out):
        refuse_single_run(plan.out)
        file = plan.out / SWEEP
        earlier = read_versioned(file) if file.exists() else {}
        names = [*earlier.get("cells", []), *(cell.path.name for cell in plan.cells)]
        content = {
            "format": FORMAT,
            "experiment": plan.experiment or earlier.get("experiment"),
            "report": {**earlier.get("report", {}), **plan.report},
            "cells": list(dict.fromkeys(names)),
        }
        write_atomically(file, json.dumps(content, indent=2) + "\n")
        yield


def refuse_single_run(out: Path) -> None:
    if (out / CONFIG).exists():
        raise UsageError(f"{out} holds a single run, not a sweep; change out=")
