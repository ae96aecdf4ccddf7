"""The metrics that a user can name: any number in result.json, and any column of rounds.csv."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import isfinite
from statistics import mean
from typing import Any

from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings.metrics import OF_A_WHOLE_RUN, TRAIN_LOSS, Metric
from fedro_flwr.store.layout import OWN_NUMBER
from fedro_flwr.store.reading import Run

SPREAD = Metric("spread", "honest spread", higher_is_better=None)
SHARE = Metric("byzantine_share", "attackers' share", percent=True)

_UNDECLARED = TRAIN_LOSS, SPREAD, SHARE, Metric("error_ratio", "error ratio"), *OF_A_WHOLE_RUN
_OVER_ROUNDS: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "mean": ("average", mean),
    "max": ("highest", max),
    "min": ("lowest", min),
}


def measure(runs: Sequence[Run], name: str) -> Metric:
    """Find the metric of this name, and add its value to the results that are in memory."""
    column, colon, how = name.partition(":")
    if colon and how not in _OVER_ROUNDS:
        raise UsageError(f"in the metric {name!r}, the colon takes {', '.join(_OVER_ROUNDS)}")
    found = [_value(run, column, how) for run in runs]
    if all(x is None for x in found) and column not in (choices := _choices(runs, bool(how))):
        error = str(unknown("metric", column, choices))
        listed = f" Choose from: {', '.join(sorted(choices))}" if error.endswith("?") else ""
        raise UsageError(error + listed)
    for run, value in zip(runs, found, strict=True):
        if run.result and value is not None:
            run.result[name] = value if isfinite(value) else None
    metric = described(runs, column)
    if how:
        return replace(metric, name=name, label=f"{_OVER_ROUNDS[how][0]} {metric.label}")
    return metric


def described(runs: Iterable[Run], name: str) -> Metric:
    """The metric as it was declared. For any other number, the better direction is unknown."""
    known = (*(metric for run in runs for metric in run.metrics), *_UNDECLARED)
    label = name.removeprefix(OWN_NUMBER).replace("_", " ")
    return next((m for m in known if m.name == name), Metric(name, label, higher_is_better=None))


def _value(run: Run, column: str, how: str) -> float | None:
    if not run.result or not run.has_result:
        return None
    if not how and column.partition(".")[0] in run.result:
        return _number(run.result, column)
    # Round 0 is left out, since no rule or attack has touched the starting model.
    if not (values := [x for row in run.rounds[1:] if (x := row.get(column)) is not None]):
        return None
    if how and not all(map(isfinite, values)):
        return float("nan")
    return _OVER_ROUNDS[how][1](values) if how else values[-1]


def _number(tree: Any, path: str) -> float | None:
    """The number at a path such as `class_accuracy.3`, or None if there is no number."""
    for key in path.split("."):
        branches = {str(k): x for k, x in enumerate(tree)} if isinstance(tree, list) else tree
        tree = branches.get(key) if isinstance(branches, dict) else None
    return tree if type(tree) in (int, float) else None


def _choices(runs: Sequence[Run], only_columns: bool) -> set[str]:
    names = {column for run in runs for row in run.rounds[:1] for column in row}
    for run in () if only_columns else runs:
        names |= {metric.name for metric in run.metrics}
        names |= {key for key, value in (run.result or {}).items() if type(value) in (int, float)}
    return names - {"round", "format"}
