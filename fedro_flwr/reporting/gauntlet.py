"""Rules against attacks, measured from an oracle that knows who attacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.reporting.frame import cells_frame, runs_frame, settings_of
from fedro_flwr.reporting.labels import describe
from fedro_flwr.reporting.layout import Grid, arrange
from fedro_flwr.reporting.table import Entry, Table, with_best
from fedro_flwr.settings import NO_ATTACK
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.identity import differences
from fedro_flwr.store.reading import Run

_VARIANTS = {
    "attack_noise": "noise {}",
    "attack_period": "on and off for {}",
    "attack_start": "from round {}",
    "attack_rename": "new ids after {}",
}
_OF_THE_RULE = "strategy", "pre", "fhat", "missing"
_OF_THE_CLIENTS = "partition", "n", "f", "alpha", "sample"


def applies(runs: Sequence[Run]) -> bool:
    return any(map(_is_oracle, runs)) and bool(_contenders(runs))


def grids(runs: Sequence[Run], metric: Metric) -> list[Grid]:
    """The attacks down, each with its variants in its name, and the rules across."""
    contenders = _contenders(runs)
    frame = runs_frame(contenders)
    keys = [key for key in settings_of(frame) if key.startswith("attack")]
    usual = frame[frame.attack != NO_ATTACK.name][keys].mode()
    frame = frame.sort_values(keys)
    names = [_name(line, usual) for line in frame[keys].to_dict("records")]
    frame = frame.drop(columns=[*keys, "missing"]).assign(
        attack=pd.Categorical(names, [*dict.fromkeys(names)], ordered=True)
    )
    options = [key for key in settings_of(frame) if key.startswith("strategy.")]
    return arrange(cells_frame(frame, metric), ("attack",), ("strategy", *options))


def summary(grid: Grid, runs: Sequence[Run], metric: Metric) -> Table:
    """A line for each rule: its worst case, and the most that it falls behind the oracle."""
    sign, number = (1 if metric.higher_is_better else -1), ".2f" if metric.percent else ".4g"
    cells = grid.cells.dropna(subset="mean")
    oracle = cells.runs.map(lambda own: _baseline(own, runs, metric, _oracle_of))
    cells = cells.assign(oracle=oracle, gap=sign * (oracle - cells["mean"]))

    def line(name: str, own: pd.DataFrame, value: str) -> dict[str, Any]:
        calm, own = own[own.attack == NO_ATTACK.name], own.dropna(subset=value)
        if own.empty:
            return {"rule": name}
        worst = own.loc[(sign * own[value]).idxmin()]
        found = {"rule": name, "no attack": calm[value].mean(), "worst case": worst[value]}
        if value == "mean":
            found |= {"under": worst.attack, "attacks": f"{len(own)} of {len(grid.down)}"}
            if own.gap.notna().any():
                found |= {"most behind": own.gap.max(), "at": own.attack[own.gap.idxmax()]}
        return found

    by_rule = cells.groupby([*grid.columns], observed=True)
    lines = [line("oracle", cells, "oracle")]
    lines += [line(" ".join(rule), own, "mean") for rule, own in by_rule]
    if len(cells) and pd.notna(alone := _baseline(cells.runs.iloc[0], runs, metric, _alone_of)):
        behind = (sign * (cells.oracle - alone)).max()
        same = {"no attack": alone, "worst case": alone, "most behind": behind}
        lines.append({"rule": "the server alone"} | same)
    columns = ["rule", "no attack", "worst case", "under", "most behind", "at", "attacks"]
    sheet = pd.DataFrame(lines, columns=columns)
    text = sheet.map(lambda x: "" if pd.isna(x) else x if isinstance(x, str) else f"{x:z{number}}")
    title = "The gauntlet" + (f" at {describe(grid.fixed)}" if grid.fixed else "")
    note = "Each gap is measured from the oracle with the same seeds and rounds of attack."
    table = Table.of_text(title, text)
    for column, better in {"no attack": sign, "worst case": sign, "most behind": -1}.items():
        merits = (better * sheet[column]).where(sheet.rule != "oracle")
        rated = (
            Entry(x, merit=None if pd.isna(m) else m)
            for x, m in zip(text[column], merits, strict=True)
        )
        table.entries[column] = with_best(pd.Series(rated))
    return replace(table, sheet=sheet.round(4), notes=[note], names_parts=True)


def _name(line: Mapping[str, str], usual: pd.DataFrame) -> str:
    unusual = [k for k in line if k != "attack" and len(usual) and line[k] != usual[k].iloc[0]]
    words = (_VARIANTS.get(key, f"{key}={{}}").format(line[key]) for key in unusual)
    return (
        line["attack"] if line["attack"] == NO_ATTACK.name else ", ".join([line["attack"], *words])
    )


def _baseline(
    own: Sequence[Run], runs: Sequence[Run], metric: Metric, matches: Callable[[Run, Run], bool]
) -> float:
    """The mean over the baseline's runs that match `own`. NaN unless each of those has one."""
    scored = (run for run in own if run.measured(metric.name) is not None)
    others = [run for run in runs if _is_oracle(run) or _is_alone(run)]
    found = (next((other for other in others if matches(run, other)), None) for run in scored)
    values = pd.Series([other and other.measured(metric.name) for other in found], dtype=float)
    return float(metric.scale * values.mean(skipna=False))


def _oracle_of(run: Run, other: Run) -> bool:
    """The oracle is affected by when the attack is on, and by nothing else about it."""
    calm = [each.settings["attack"] == NO_ATTACK.name for each in (run, other)]
    idle = *_OF_THE_RULE, "attack", "attack_noise", "attack_rename"
    return (
        _is_oracle(other)
        and calm[0] == calm[1]
        and not differences(run.settings, other.settings, idle)
    )


def _alone_of(run: Run, other: Run) -> bool:
    idle = *_OF_THE_RULE, *_OF_THE_CLIENTS, "attack", *_VARIANTS
    return _is_alone(other) and not differences(run.settings, other.settings, idle)


def _contenders(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not _is_oracle(run) and not _is_alone(run)]


def _is_oracle(run: Run) -> bool:
    return bool((rule := RULES.get(run.settings["strategy"])) and rule.needs_truth)


def _is_alone(run: Run) -> bool:
    return (run.settings["partition"], run.settings["n"]) == ("validation", 1)
