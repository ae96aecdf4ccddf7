"""Runs, sweeps and red teams from Python. The commands call these too. See docs/notebooks.md."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fedro_flwr.compose.app import request_of, requests_of
from fedro_flwr.errors import UsageError, flag
from fedro_flwr.lab import display
from fedro_flwr.lab.red_team import red_team
from fedro_flwr.lab.results import RedTeamResult, Result, numeric
from fedro_flwr.lab.single import run_single
from fedro_flwr.lab.sweeping import run_sweep
from fedro_flwr.settings import ReportOptions, Settings
from fedro_flwr.settings.keys import read
from fedro_flwr.simulation.process import set_switches
from fedro_flwr.store.reading import Run, find_runs, open_run

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

__all__ = ["RedTeamResult", "Result", "load", "load_run", "redteam", "run", "sweep"]


def run(*words: str, **keys: Any) -> Result:
    """Run one experiment. Nothing is stored unless you give `out`.

    `strategy`, `attack`, `model` and `data` may also be your own functions and classes, a torch
    module, a DataFrame, or arrays.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: Keys as keyword arguments.

    Examples:
        >>> import numpy as np
        >>> def median(updates, fhat):
        ...     return np.median(updates, axis=0)
        >>> result = run("attack=ipm", strategy=median, rounds=2)  # doctest: +ELLIPSIS
        notebook.median with fhat=4 on digits...
        >>> list(result.rounds.index)
        [0, 1, 2]
    """
    set_switches(keep_own=True)
    request = request_of(words, keys)
    if request.dry_run:
        raise UsageError("dry_run gives no result; lab.sweep and the command take it")
    for warning in request.warnings:
        display.warn(warning)
    with ExitStack() as stack:
        if request.is_parent:
            request = replace(request, out=Path(stack.enter_context(TemporaryDirectory())))
        stored, error = run_single(request, prepare=_forget_data)
        if error:
            raise error
        result = Result(stored, lambda: request.settings.model)
        if result.model is None:
            result.model = _final_model(request.settings, stored)
        return result


def sweep(*words: str, **keys: Any) -> "pd.DataFrame":
    """Run every combination of the keys that are given lists, on Ray.

    The cells are stored in `out`, and the same call goes on from them.
    `fedro_flwr.reporting.report(out)` makes the tables and figures.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: Keys as keyword arguments. A list holds the values to try.

    Returns:
        A row for each cell that the call asks for.

    Examples:
        >>> table = sweep(fhat=[4, 5], rounds=2, device="cpu", out="two")  # doctest: +ELLIPSIS
        2 cells...
        >>> table.fhat.tolist()
        [4, 5]
    """
    set_switches(keep_own=True)
    plan = run_sweep(*requests_of(words, keys), report=lambda out: None)
    return _frame([run for cell in plan.cells if (run := cell.folder.stored)])


def redteam(*words: str, **keys: Any) -> RedTeamResult:
    """Search for the worst attack on one experiment, on Ray.

    The search is stored in `out`, and the same call goes on from there.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: Keys as keyword arguments. `trials` is the number of composed attacks to try.

    Examples:
        >>> keys = {"n": 3, "f": 1, "fhat": 1, "rounds": 2, "trials": 2, "device": "cpu"}
        >>> found = redteam(**keys)  # doctest: +ELLIPSIS
        cwtm...
        >>> found.worst_accuracy < found.oracle_accuracy
        True
    """
    set_switches(keep_own=True)
    return RedTeamResult(*red_team(words, keys))


def load(
    folder: str | os.PathLike[str], metric: str | Sequence[str] | None = None
) -> "pd.DataFrame":
    """Read the results of a stored sweep, or of a single run.

    Args:
        folder: What was given as `out`.
        metric: Further columns, named as for a report, such as ["spread", "error_ratio:mean"].

    Returns:
        A row for each run, as in results.csv.

    Examples:
        >>> _ = run(rounds=2, out="one")  # doctest: +ELLIPSIS
        cwtm...
        >>> load("one").status.tolist()
        ['finished']
    """
    problems: list[str] = []
    if not (runs := find_runs(Path(folder).expanduser(), problems)):
        raise UsageError(problems[0] if problems else f"{folder} holds no runs")
    for problem in (*problems, *(each for run in runs for each in run.damage)):
        display.warn(problem)
    return _frame(runs, read(ReportOptions, {"metric": metric}).metric or ())


def load_run(folder: str | os.PathLike[str], model: Any = None, allow_code: bool = False) -> Result:
    """Open a stored run, so that it can predict. It needs none of the training data.

    Args:
        folder: The folder of the run, or of one cell of a sweep.
        model: Your own model, if the run had one: its import path, or the object.
        allow_code: Import and call whatever code the folder names. Say this only if you trust it.

    Examples:
        >>> _ = run(rounds=20, lr=0.1, out="digits")  # doctest: +ELLIPSIS
        cwtm...
        >>> from sklearn.datasets import load_digits
        >>> load_run("digits").predict(load_digits().images[:2])
        array([0, 1])
    """
    set_switches(keep_own=True)
    from fedro_flwr.simulation.predictor import model_part

    stored = open_run(Path(folder).expanduser())
    for problem in stored.all_damage():
        display.warn(problem)
    allowed = flag("allow_code", allow_code)
    return Result(stored, lambda: model_part(stored, model, allowed))


def _final_model(settings: Settings, stored: Run) -> "nn.Module | None":
    """The model of a run that has stored no preparation. Its shape is taken from the data."""
    from fedro_flwr.simulation.engine import build_task
    from fedro_flwr.simulation.predictor import CannotPredict, with_weights

    with suppress(CannotPredict):
        return with_weights(build_task(settings, "cpu").model, stored)
    return None


def _frame(runs: list[Run], metrics: Sequence[str] = ()) -> "pd.DataFrame":
    from fedro_flwr.reporting.measures import measure
    from fedro_flwr.reporting.results import results_frame

    return numeric(results_frame(runs, [measure(runs, name).name for name in metrics]))


def _forget_data() -> None:
    from fedro_flwr.tasks.loading import forget_data

    forget_data()
