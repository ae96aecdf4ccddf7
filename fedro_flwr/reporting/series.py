"""Columns of rounds.csv as arrays."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fedro_flwr.errors import UsageError
from fedro_flwr.store import Run
from fedro_flwr.store.layout import Row


def rows(run: Run) -> list[Row]:
    try:
        return run.rounds
    except UsageError:
        return []  # the survey has reported it, and the run's result still stands


def series(run: Run, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The rounds in which `key` was measured, and its values."""
    pairs = [(row.get("round"), row[key]) for row in rows(run) if row.get(key) is not None]
    t, y = np.array(pairs, float).reshape(-1, 2).T
    return t, y


def over_seeds(runs: Sequence[Run], key: str) -> tuple[np.ndarray, np.ndarray]:
    """The rounds that all seeds measured, and the values: one row for each seed.

    Seeds still under way are left out once another has ended, since they would cut the curve short.
    """
    ended = [run for run in runs if run.status in ("finished", "diverged")]
    curves = [(t, y) for t, y in (series(run, key) for run in ended or runs) if len(t)]
    if not curves:
        return np.empty(0), np.empty((1, 0))
    shared = reduce(np.intersect1d, (t for t, _ in curves))
    return shared, np.array([y[np.searchsorted(t, shared)] for t, y in curves])


def measured(runs: Sequence[Run], key: str) -> bool:
    return any(row.get(key) is not None for run in runs for row in rows(run))
