"""Rules in small federations with ordinary faults, beside FedAvg over the sound sites."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from fedro_flwr._util.words import count
from fedro_flwr.attacks.registry import FAULTS
from fedro_flwr.reporting import gauntlet
from fedro_flwr.reporting.frame import runs_frame, settings_of
from fedro_flwr.reporting.labels import Naming, describe
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.oracle import Line, is_oracle, summary_table, with_gaps
from fedro_flwr.reporting.table import Table
from fedro_flwr.settings import NO_ATTACK
from fedro_flwr.settings.metrics import LONE_RECALL, Metric
from fedro_flwr.store.reading import Run

_OF_THE_SITES = ["lone_class", "availability", "sizes", "n"]
_WORDS = {NO_ATTACK.name: "no fault", "silent": "outage"}
_UNUSUAL = {"sizes": "{} sizes", "availability": "availability {}", **gauntlet.VARIANTS}
_NOTE = (
    "How far each rule falls behind FedAvg over the working sites, with the same seeds, in its "
    "worst case of each kind."
)


def applies(runs: Sequence[Run]) -> bool:
    attacks = {run.settings["attack"] for run in runs}
    return gauntlet.applies(runs) and bool(attacks & FAULTS) and attacks <= {*FAULTS, *_WORDS}


def grids(runs: Sequence[Run], metric: Metric, naming: Naming) -> list[Grid]:
    """The cases down, and the rules across."""
    if all(run.settings["weights"] == "size" for run in runs if run.settings["strategy"] == "mean"):
        naming = replace(naming, names={"mean": "FedAvg", **naming.names})
    frame = runs_frame([run for run in runs if not is_oracle(run)], naming=naming)
    of_the_fault = sorted(key for key in settings_of(frame) if key.startswith("attack"))
    keys = [*_OF_THE_SITES, *of_the_fault]
    frame = frame.sort_values(keys, ascending=[key != "availability" for key in keys])
    usual = {k: part[keys].mode().iloc[0] for k, part in frame.groupby("lone_class", observed=True)}
    names = [_name(line, usual[line["lone_class"]]) for line in frame[keys].to_dict("records")]
    return gauntlet.by_case(frame.drop(columns=keys), names, metric)


def summary(grid: Grid, runs: Sequence[Run], metric: Metric) -> Table:
    cells = with_gaps(grid.cells, runs, metric)
    sound = cells.run.map(lambda run: run.is_calm).astype(bool)
    lone = cells[cells.run.map(lambda run: LONE_RECALL in run.metrics).astype(bool)]
    kinds = {("no fault", "at"): cells[sound], ("one broken site", "under"): cells[~sound]}
    if len(lone):
        kinds["lone class's recall", "with"] = with_gaps(lone, runs, LONE_RECALL)

    lines: dict[tuple[str, ...], Line] = {
        rule: {"rule": " ".join(filter(None, rule)), "cases": (own.gap.count(), len(grid.down))}
        for rule, own in cells.groupby([*grid.columns], observed=True)
    }
    for (column, where), own in kinds.items():
        for rule, cases in own.dropna(subset="gap").groupby([*grid.columns], observed=True):
            worst = cases.loc[cases.gap.idxmax()]
            lines[rule] |= {column: worst.behind, where: worst.attack}
    signs = (
        {"rule": 0} | {k: sign for a, b in kinds for k, sign in ((a, -1), (b, 0))} | {"cases": 0}
    )
    title = "Ordinary faults" + (f" at {describe(grid.fixed)}" if grid.fixed else "")
    return summary_table(title, [*lines.values()], signs, metric, _NOTE)


def _name(line: Mapping[str, str], usual: pd.Series) -> str:
    keys = (k for k in line if k not in ("n", "attack") and line[k] and line[k] != usual[k])
    words = [_UNUSUAL.get(key, f"{key}={{}}").format(line[key]) for key in keys]
    if line["lone_class"] != "null":
        words.append(f"lone class {line['lone_class']}")
    if (fault := line["attack"]) != NO_ATTACK.name or not words:
        words.insert(0, _WORDS.get(fault, fault.replace("_", " ")))
    return ", ".join([count(int(line["n"]), "site"), *words])
