"""Rules measured from an oracle that knows who attacks: each cell's gap, and a table of gaps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.reporting.frame import by_seed
from fedro_flwr.reporting.statistics import margin
from fedro_flwr.reporting.table import Entry, Table, with_best
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.identity import differences
from fedro_flwr.store.reading import Run

OF_THE_RULE = "strategy", "pre", "fhat", "missing", "weights"

Line = dict[str, str | pd.Series | tuple[int, int]]
"""A line of a summary. By column: words, a value for each seed, or how many cases it has of all."""


def is_oracle(run: Run) -> bool:
    return bool((rule := RULES.get(run.settings["strategy"])) and rule.needs_truth)


def with_gaps(cells: pd.DataFrame, runs: Sequence[Run], metric: Metric) -> pd.DataFrame:
    """The cells that have a result. By seed, each gets its `own` values, the `oracle`'s, and how
    far it is `behind`. `gap` is the mean of that, and NaN unless every seed has its oracle.
    """
    cells, oracles = cells.dropna(subset="mean"), [*filter(is_oracle, runs)]
    own = [by_seed(each, metric).dropna() for each in cells.runs]
    theirs = [matching(each, oracles, metric, _is_oracle_of) for each in cells.runs]
    behind = [metric.sign * (b - a) for a, b in zip(own, theirs, strict=True)]
    columns = {"own": own, "oracle": theirs, "behind": behind}
    boxed = {name: pd.Series(each, cells.index, dtype=object) for name, each in columns.items()}
    return cells.assign(**boxed, gap=[each.mean(skipna=False) for each in behind])


def matching(
    own: Sequence[Run], others: Sequence[Run], metric: Metric, fits: Callable[[Run, Run], bool]
) -> pd.Series:
    """By seed, the result of the run that fits each of `own`, at best with the same weights."""
    found = {}
    for run in (run for run in own if run.measured(metric.name) is not None):
        seed, weights = run.settings["seed"], run.settings["weights"]
        twins = [each for each in others if each.settings["seed"] == seed and fits(run, each)]
        twin = max(twins, key=lambda each: each.settings["weights"] == weights, default=None)
        found[seed] = twin and twin.measured(metric.name)
    return metric.scale * pd.Series(found, dtype=float)


def _is_oracle_of(run: Run, oracle: Run) -> bool:
    """The oracle is affected by when the attack is on, and by nothing else about it."""
    idle = *OF_THE_RULE, "attack", "attack_noise", "attack_rename", "attack_claim"
    return run.is_calm == oracle.is_calm and not differences(run.settings, oracle.settings, idle)


def summary_table(
    title: str, lines: Sequence[Line], signs: Mapping[str, int], metric: Metric, note: str
) -> Table:
    """`signs` has the columns in order: 1 where more is better, -1 where less is, 0 for words.

    The oracle does not compete. Nor does a rule that lacks cases, which may hold its worst.
    """
    number = "z.2f" if metric.percent else "z.4g"

    def entry(line: Line, column: str) -> Entry:
        if isinstance(value := line.get(column, ""), tuple):
            value = "{} of {}".format(*value)
        if isinstance(value, str):
            return Entry(value, fields={"": value or None})
        if pd.isna(mean := value.mean(skipna=False)):
            return Entry("", fields={"": None})
        detail = "" if pd.isna(interval := margin(value)) else f"± {interval:{number}}"
        lacks_cases = any(isinstance(each, tuple) and each[0] < each[1] for each in line.values())
        merit = None if lacks_cases or line["rule"] == "oracle" else signs[column] * mean
        fields = {"": round(mean, 4)}
        return Entry(f"{mean:{number}}", detail, fields=fields, merit=merit, by_seed=value)

    entries = pd.DataFrame({column: [entry(line, column) for line in lines] for column in signs})
    sheet = entries.map(lambda each: each.fields[""])
    table = Table.of_text(title, entries.map(str))
    return replace(
        table, entries=entries.apply(with_best), sheet=sheet, notes=[note], names_parts=True
    )
