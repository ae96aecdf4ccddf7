"""Rules in federations of many kinds in which every site is honest, beside FedAvg."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from fedro_flwr._util.words import count
from fedro_flwr.reporting import gauntlet
from fedro_flwr.reporting.frame import runs_frame, varying
from fedro_flwr.reporting.labels import UNSET, Naming, describe
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.oracle import OF_THE_RULE, Line, is_oracle, summary_table, with_gaps
from fedro_flwr.reporting.table import Table
from fedro_flwr.settings.metrics import LONE_ACCURACY, LONE_RECALL, Metric
from fedro_flwr.store.reading import Run

CLOSE = 0.01  # One point of accuracy or of R².
_OF_A_RUN = *OF_THE_RULE, "seed", "validation_size", "evaluate"
_NOTE = (
    "How far each rule falls behind FedAvg, with the same seeds. An unusual site is scored on its "
    "own class or images."
)


def applies(runs: Sequence[Run]) -> bool:
    return gauntlet.applies(runs) and not any(run.settings["f"] for run in runs)


def grids(runs: Sequence[Run], metric: Metric, naming: Naming) -> list[Grid]:
    """The cases down, each named by what sets it apart, and FedAvg and the rules across."""
    frame = runs_frame(runs, naming=Naming({"oracle": "FedAvg", **naming.names}, naming.order))
    keys = [key for key in varying(frame) if key.partition(".")[0] not in _OF_A_RUN]
    usual = {key: frame[key].mode()[0] for key in keys}
    names = [
        _name(run, line, usual)
        for run, line in zip(frame.run, frame.to_dict("records"), strict=True)
    ]
    frame = frame.assign(case=names).sort_values("case", kind="stable")
    named = {*keys, "case"} - {"lr"}  # Cells are made by their step sizes, so that goes last.
    found = gauntlet.by_case(frame.drop(columns=[*named]), [*frame.case], metric)
    return [replace(grid, cells=grid.cells.drop(columns="lr")) for grid in found]


def summary(grid: Grid, runs: Sequence[Run], metric: Metric) -> Table:
    cells = grid.cells[~grid.cells.run.map(is_oracle).astype(bool)]
    lone = [
        with_gaps(
            cells[cells.run.map(lambda run, m=each: m in run.metrics).astype(bool)], runs, each
        )
        for each in (LONE_RECALL, LONE_ACCURACY)
    ]
    cells, lines = with_gaps(cells, runs, metric), dict[tuple[str, ...], Line]()
    for rule, own in cells.groupby([*grid.columns], observed=True):
        close = f"{(own.gap <= CLOSE * metric.scale).sum()} of {own.gap.count()}"
        lines[rule] = {"rule": " ".join(filter(None, rule)), "within a point": close}
        lines[rule]["cases"] = own.gap.count(), len(grid.down)
    kinds = {("worst case", "at"): cells, ("unusual site", "with"): pd.concat(lone)}
    kinds = {columns: own.dropna(subset="gap") for columns, own in kinds.items() if len(own)}
    for (column, where), own in kinds.items():
        for rule, cases in own.groupby([*grid.columns], observed=True):
            worst = cases.iloc[cases.gap.argmax()]
            lines[rule] |= {column: worst.behind, where: worst.attack}
    signs = {"rule": 0, "within a point": 0}
    signs |= {k: sign for a, b in kinds for k, sign in ((a, -1), (b, 0))} | {"cases": 0}
    title = "Honest sites" + (f" at {describe(grid.fixed)}" if grid.fixed else "")
    return summary_table(title, [*lines.values()], signs, metric, _NOTE)


def _name(run: Run, line: Mapping[str, str], usual: Mapping[str, str]) -> str:
    keys = (k for k in usual if k != "n" and run.settings.get(k, UNSET) is not UNSET)
    words = [f"{key}={line[key]}" for key in keys if line[key] != usual[key]]
    return " ".join([count(run.settings["n"], "site") + "," * bool(words), *words])
