"""Rules against attacks, beside an oracle and a server that trains alone."""

from collections.abc import Mapping, Sequence

import pandas as pd

from fedro_flwr.reporting.frame import cells_frame, runs_frame, settings_of
from fedro_flwr.reporting.labels import Naming, describe
from fedro_flwr.reporting.layout import Grid, arrange
from fedro_flwr.reporting.oracle import (
    OF_THE_RULE,
    Line,
    is_oracle,
    matching,
    summary_table,
    with_gaps,
)
from fedro_flwr.reporting.table import Table
from fedro_flwr.settings import NO_ATTACK
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.identity import differences
from fedro_flwr.store.reading import Run

VARIANTS = {
    "attack_noise": "noise {}",
    "attack_period": "on and off for {}",
    "attack_start": "from round {}",
    "attack_stop": "until round {}",
    "attack_rename": "new ids after {}",
    "attack_claim": "claiming {} times the size",
}
_OF_THE_CLIENTS = "partition", "n", "f", "alpha", "sample", "sizes", "examples", "lone_class"


def applies(runs: Sequence[Run]) -> bool:
    return any(map(is_oracle, runs)) and bool(_contenders(runs))


def grids(runs: Sequence[Run], metric: Metric, naming: Naming) -> list[Grid]:
    """The attacks down, each with its variants in its name, and the rules across."""
    frame = runs_frame(_contenders(runs), naming=naming)
    keys = [key for key in settings_of(frame) if key.startswith("attack")]
    keys.sort(key=lambda key: key != "attack")
    usual = frame[frame.attack != NO_ATTACK.name][keys].mode()
    frame = frame.sort_values(keys)
    names = [_name(line, usual) for line in frame[keys].to_dict("records")]
    return by_case(frame.drop(columns=keys), names, metric)


def by_case(frame: pd.DataFrame, cases: Sequence[str], metric: Metric) -> list[Grid]:
    """With these names in the column `attack`, in the order in which they first occur."""
    column = pd.Categorical(cases, [*dict.fromkeys(cases)], ordered=True)
    frame = frame.assign(attack=column)
    options = [key for key in settings_of(frame) if key.startswith("strategy.")]
    return arrange(cells_frame(frame, metric), ("attack",), ("strategy", *options))


def summary(grid: Grid, runs: Sequence[Run], metric: Metric) -> Table:
    """A line for each rule: its worst case, and the most that it falls behind the oracle."""
    cells = with_gaps(grid.cells, runs, metric)

    def line(name: str, own: pd.DataFrame, value: str) -> Line:
        means = own[value].map(lambda each: each.mean(skipna=False)).dropna()
        if means.empty:
            return {"rule": name}
        worst, calm = own.loc[(metric.sign * means).idxmin()], own[own.attack == NO_ATTACK.name]
        found: Line = {"rule": name, "worst case": worst[value]}
        if len(calm):
            found["no attack"] = calm[value].iloc[0]
        if value == "own":
            found |= {"under": worst.attack, "attacks": (len(own), len(grid.down))}
            if own.gap.notna().any():
                farthest = own.loc[own.gap.idxmax()]
                found |= {"most behind": farthest.behind, "at": farthest.attack}
        return found

    by_rule = cells.groupby([*grid.columns], observed=True)
    lines = [line("oracle", cells, "oracle")]
    lines += [line(" ".join(filter(None, rule)), own, "own") for rule, own in by_rule]
    if len(cells):
        alone = matching(cells.runs.iloc[0], [*filter(_is_alone, runs)], metric, _is_alone_of)
        if alone.notna().all():
            gaps = (
                metric.sign * (oracle - alone) for oracle in cells.oracle if oracle.notna().all()
            )
            same = {"no attack": alone, "worst case": alone}
            behind = max(gaps, key=pd.Series.mean, default="")
            lines.append({"rule": "the server alone", **same, "most behind": behind})
    signs = {"rule": 0, "no attack": metric.sign, "worst case": metric.sign, "under": 0}
    signs |= {"most behind": -1, "at": 0, "attacks": 0}
    title = "The gauntlet" + (f" at {describe(grid.fixed)}" if grid.fixed else "")
    note = "Each gap is measured from the oracle with the same seeds and rounds of attack."
    return summary_table(title, lines, signs, metric, note)


def _name(line: Mapping[str, str], usual: pd.DataFrame) -> str:
    if line["attack"] == NO_ATTACK.name:
        return line["attack"]
    keys = (k for k in line if k != "attack" and line[k] and line[k] != usual[k].iloc[0])
    words = (VARIANTS.get(key, f"{key}={{}}").format(line[key]) for key in keys)
    return ", ".join([line["attack"], *words])


def _is_alone_of(run: Run, other: Run) -> bool:
    idle = *OF_THE_RULE, *_OF_THE_CLIENTS, "availability", "attack", *VARIANTS
    return not differences(run.settings, other.settings, idle)


def _contenders(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not is_oracle(run) and not _is_alone(run)]


def _is_alone(run: Run) -> bool:
    return (run.settings["partition"], run.settings["n"]) == ("validation", 1)
