"""The commands from Python, for notebooks. docs/notebooks.md is the manual."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedro_flwr.commands import display, single
from fedro_flwr.commands import sweep as sweeps
from fedro_flwr.commands.predict import table_keys
from fedro_flwr.commands.redteam import red_team
from fedro_flwr.compose.app import request_of, requests_of
from fedro_flwr.errors import UsageError, flag
from fedro_flwr.reporting.results import results_frame
from fedro_flwr.settings import Part, Settings
from fedro_flwr.store.journal import WORST
from fedro_flwr.store.reading import Run, find_runs, open_run

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedro_flwr.search.verdict import Verdict
    from fedro_flwr.simulation.predictor import Predictor

__all__ = ["RedTeamResult", "Result", "load", "load_run", "redteam", "run", "sweep"]


class Result:
    """What a run gave.

    Attributes:
        status: "finished" or "diverged".
        accuracy: Of the final model on the test set, from 0 to 1. None for regression.
        metrics: All that result.json holds.
        rounds: rounds.csv, with the round as its index.
        warnings: Why the result may not mean what it seems to, as when your attack sent only NaN.
        model: The final model, on the CPU. It takes prepared inputs, and `predict` takes raw ones.
            None if the folder does not say how to build it, or names code that is not allowed.

    Examples:
        >>> result = run(rounds=2)  # doctest: +ELLIPSIS
        cwtm...
        >>> result.status, len(result.rounds)
        ('finished', 3)
    """

    def __init__(self, stored: Run, model: Callable[[], Part]) -> None:
        from fedro_flwr.simulation.predictor import CannotPredict, Predictor

        self.status, self.metrics = stored.status, dict(stored.result or {})
        self.accuracy: float | None = stored.measured("accuracy")
        self.rounds = _numeric(pd.DataFrame(stored.rounds or {"round": []})).set_index("round")
        self.warnings = stored.caveats
        self._summary = f"{display.heading_of(stored.settings)}: {self.status}, {stored.score()}"
        self._predictor: Predictor | None = None
        try:
            self._predictor = Predictor(stored, model())
        except CannotPredict as error:
            self._why_not = str(error)
        self.model: nn.Module | None = self._predictor.model if self._predictor else None

    def predict(self, rows: Any, *keys: str) -> np.ndarray:
        """The model's answer for each of the raw rows, in your own labels or units.

        Args:
            rows: Like the data that the model was trained on: a DataFrame, a dict, an array or
                images, or the path of those.
            *keys: Keys that settle what is in doubt about a table, such as "data.missing=[-999]".
        """
        predictor, outputs = self._outputs(rows, keys)
        return predictor.answers(outputs)

    def predict_proba(self, rows: Any, *keys: str) -> pd.DataFrame:
        """Each class's probability for each of the raw rows, with a column for each class.

        Args:
            rows: As for `predict`.
            *keys: As for `predict`.
        """
        predictor, outputs = self._outputs(rows, keys)
        found = predictor.probabilities(outputs)
        return found.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else found

    def _outputs(self, rows: Any, keys: Sequence[str]) -> tuple["Predictor", "Tensor"]:
        if self._predictor is None:
            raise UsageError(self._why_not)
        outputs = self._predictor.outputs(rows, table_keys(keys), notes := list[str]())
        for note in notes:
            display.warn(note)
        return self._predictor, outputs

    def __repr__(self) -> str:
        return f"<{'; '.join([self._summary, *self.warnings])}>"


class RedTeamResult:
    """What a red team found. Its figures are means over seeds that the search did not see.

    Attributes:
        worst_accuracy: Under the worst attack, from 0 to 1. None for regression.
        oracle_accuracy: That of the oracle, which averages exactly the honest replies.
        description: The worst attack, in words.
        replay: The file that `run(experiment=...)` plays it again from. Pass your own objects too.
        summary: The fields of redteam.json.
        tried: A row for each attack of the search, with its keys and its result on the first seed.

    Examples:
        >>> keys = {"n": 3, "f": 1, "fhat": 1, "rounds": 2, "trials": 2, "device": "cpu"}
        >>> found = redteam(**keys)  # doctest: +ELLIPSIS
        cwtm...
        >>> found.replay.name
        'worst.yaml'
    """

    def __init__(self, verdict: "Verdict", folder: Path) -> None:
        self.summary, self.replay = verdict.to_json(), folder / WORST
        self.worst_accuracy: float | None = self.summary["worst_accuracy"]
        self.oracle_accuracy: float | None = self.summary["oracle_accuracy"]
        self.description: str = self.summary["description"]
        self.tried = _numeric(pd.DataFrame(each | each["attack"] for each in self.summary["tried"]))
        self._conclusion = verdict.conclusion

    def __repr__(self) -> str:
        return f"<{self._conclusion}>"


def run(*words: str, **keys: Any) -> Result:
    """Run one experiment. Nothing is stored unless you give `out`.

    `strategy`, `attack`, `model` and `data` may also be your own functions and classes, a torch
    module, a DataFrame, or arrays.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: The same as keywords.

    Examples:
        >>> import numpy as np
        >>> def median(updates, fhat):
        ...     return np.median(updates, axis=0)
        >>> result = run("attack=ipm", strategy=median, rounds=2)  # doctest: +ELLIPSIS
        notebook.median with fhat=4 on digits...
        >>> list(result.rounds.index)
        [0, 1, 2]
    """
    request = request_of(words, keys)
    if request.dry_run:
        raise UsageError("dry_run gives no result; lab.sweep and the command take it")
    for warning in request.warnings:
        display.warn(warning)
    with _quiet_flower(), ExitStack() as stack:
        if request.is_parent:
            request = replace(request, out=Path(stack.enter_context(TemporaryDirectory())))
        stored, error = single.run_single(request, prepare=_forget_data)
        if error:
            raise error
        result = Result(stored, lambda: request.settings.model)
        if result.model is None:
            result.model = _final_model(request.settings, stored)
        return result


def sweep(*words: str, **keys: Any) -> pd.DataFrame:
    """Run every combination of the keys that are given lists, on Ray.

    The cells are stored in `out`, and the same call goes on from them.
    `fedro_flwr.reporting.report(out)` makes the tables and figures.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: The same as keywords. A list holds the values to try.

    Returns:
        A row for each cell that the call asks for.

    Examples:
        >>> table = sweep(fhat=[4, 5], rounds=2, device="cpu", out="two")  # doctest: +ELLIPSIS
        2 cells...
        >>> table.fhat.tolist()
        [4, 5]
    """
    plan = sweeps.run_sweep(*requests_of(words, keys), report=lambda out: None)
    return _frame([run for cell in plan.cells if (run := cell.folder.stored)])


def redteam(*words: str, **keys: Any) -> RedTeamResult:
    """Search for the worst attack on one experiment, on Ray.

    The search is stored in `out`, and the same call goes on from there.

    Args:
        *words: Keys as on the command line, such as "attack.z=1".
        **keys: The same as keywords, and `trials`, the number of composed attacks to try.

    Examples:
        >>> keys = {"n": 3, "f": 1, "fhat": 1, "rounds": 2, "trials": 2, "device": "cpu"}
        >>> found = redteam(**keys)  # doctest: +ELLIPSIS
        cwtm...
        >>> found.worst_accuracy < found.oracle_accuracy
        True
    """
    return RedTeamResult(*red_team(words, keys))


def load(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Read the results of a stored sweep, or of a single run.

    Args:
        folder: What was given as `out`.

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
    return _frame(runs)


def load_run(folder: str | os.PathLike[str], model: Any = None, allow_code: bool = False) -> Result:
    """Open a stored run, so that it can predict. It needs none of the training data.

    Args:
        folder: That of the run, or of one cell of a sweep.
        model: If the run had a model of your own, that again: its import path, or the object.
        allow_code: Import and call whatever code the folder names. Say this only if you trust it.

    Examples:
        >>> _ = run(rounds=20, lr=0.1, out="digits")  # doctest: +ELLIPSIS
        cwtm...
        >>> from sklearn.datasets import load_digits
        >>> load_run("digits").predict(load_digits().images[:2])
        array([0, 1])
    """
    from fedro_flwr.simulation.predictor import model_part

    stored = open_run(Path(folder).expanduser())
    for problem in stored.all_damage():
        display.warn(problem)
    allowed = flag("allow_code", allow_code)
    return Result(stored, lambda: model_part(stored, model, allowed))


def _final_model(settings: Settings, stored: Run) -> "nn.Module | None":
    """Of a run that has no preparation, which the data must stand in for."""
    from fedro_flwr.simulation.engine import build_task
    from fedro_flwr.simulation.predictor import CannotPredict, with_weights

    with suppress(CannotPredict):
        return with_weights(build_task(settings, "cpu").model, stored)
    return None


def _frame(runs: list[Run]) -> pd.DataFrame:
    return _numeric(results_frame(runs))


def _numeric(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.where(frame.notna(), float("nan")).infer_objects()


def _forget_data() -> None:
    from fedro_flwr.tasks.loading import forget_data

    forget_data()


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """What it would say of each round is in the result."""
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    import flwr  # noqa: F401 (sets up the logger)

    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
