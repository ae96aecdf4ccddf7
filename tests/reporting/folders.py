"""Run folders with chosen outcomes, written by the product's own writer."""

import json
from itertools import product
from pathlib import Path

from fedro_flwr.settings import Part, Settings
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.identity import BASELINE, cell_name
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.tasks.kinds.quadratic import Quadratic
from fedro_flwr.training.objectives import Classification


def grid(**axes):
    """Every combination, with no attack where f = 0, as a sweep has it."""
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    cells = [cell | {"attack": "none"} if cell.get("f") == 0 else cell for cell in cells]
    return [cell for index, cell in enumerate(cells) if cell not in cells[:index]]


def outcome(accuracy=0.5, status="finished", **settings):
    """A run that is on no disk, for tests of the tables' arithmetic."""
    result = None if status == "unfinished" else {"status": status, "accuracy": accuracy}
    if status == "failed":
        result["accuracy"] = None
    return Run(Path("absent"), BASELINE | settings, result, Classification.metrics)


def write_run(parent, accuracy=0.5, status="finished", rows=None, result=None, more=(), **changes):
    parts = {key: Part(changes[key]) for key in ("strategy", "attack", "data") if key in changes}
    settings = Settings(**{"rounds": 3} | changes | parts)
    path = parent / cell_name(settings.identity())
    ending = {
        "status": status,
        "accuracy": accuracy,
        "loss": 0.25,
        "rounds": settings.rounds,
        "seconds": 1.5,
        "class_counts": [[k % 3, 2, 5 * (k % 2)] for k in range(settings.n)],
        "classes": ["cat", "dog", "frog"],
        "versions": {"flwr": "1.42.0"},
        "hardware": {"cpu": "x86_64"},
    } | (result or {})
    metrics = (Quadratic if changes.get("data") == "quadratic" else Classification).metrics + more
    with RunFolder.claim(path, settings) as folder:
        if status == "failed":
            folder.fail(ending.get("error", "RuntimeError: out of memory"))
        else:
            ending = None if status == "unfinished" else ending
            folder.record(Progress(rows or _rows(settings, accuracy), metrics, result=ending))
    return Run.open(path)


def write_plan(folder, cells=(), experiment=None, **report):
    plan = {"format": 1, "experiment": experiment, "report": report, "cells": list(cells)}
    (folder / "sweep.json").write_text(json.dumps(plan))


def _rows(settings, accuracy):
    rows = [
        {
            "round": t,
            "accuracy": accuracy * t / settings.rounds,
            "loss": 1 / (t + 1),
            "train_loss": 0.5 / (t + 1),
            "sampled": settings.n,
            "byzantine": settings.f,
            "used": settings.n,
            "fhat": 4 if settings.fhat == "auto" else settings.fhat,
            "error_ratio": 0.1 * t,
            "spread": 2.0**-t,
        }
        for t in range(settings.rounds + 1)
    ]
    rows[0] = {
        key: rows[0][key] if key in ("round", "accuracy", "loss") else None for key in rows[0]
    }
    return rows
