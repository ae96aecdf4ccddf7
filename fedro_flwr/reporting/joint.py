"""Several metrics in one table. Each column gets a column for each metric under it."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from fedro_flwr.reporting.labels import label
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.scores import WORST
from fedro_flwr.reporting.table import Table
from fedro_flwr.settings.metrics import Metric

_SHORT = {
    "accuracy": "Acc.",
    "attack_success": "ASR",
    "attack_success_at_stop": "ASR at stop",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "backdoor_rounds": "Lifespan",
}
_ARROWS = {True: " ↑", False: " ↓", None: ""}


def joined(grid: Grid, metrics: Sequence[Metric], tables: Sequence[Table]) -> Table:
    """Join the tables that each metric has for this grid."""
    if len(tables) == 1:
        return tables[0]
    columns, sheets = [], [tables[0].sheet]
    for metric, table in zip(metrics, tables, strict=True):
        name = _SHORT.get(metric.name, metric.label) + _ARROWS[metric.higher_is_better]
        # Without keys across, a table's first heading is only the metric's name.
        paths = [path[not grid.columns :] for path in table.headings]
        columns += [((*path, name), table.entries[x]) for x, path in enumerate(paths)]
        if table is not tables[0]:
            numbers = table.sheet.iloc[:, len(grid.splits + grid.rows) :]
            sheets.append(numbers.add_prefix(f"{metric.name} " if grid.columns else ""))
    # Only the accuracy has the paper's values beside it, and so one more level of headings.
    depth, above = max(len(path) for path, _ in columns), len(grid.columns)
    columns = [((*p[:-1], *[""] * (depth - len(p)), p[-1]), column) for p, column in columns]
    places = {tuple(map(label, grid.columns, each)): x for x, each in enumerate(grid.across)}
    columns.sort(key=lambda c: len(places) if WORST in c[0] else places[c[0][:above]])
    *others, last = map(_named, metrics)
    title = f"{', '.join(others)} and {last}"
    return replace(
        tables[0],
        title=grid.titled(title[0].upper() + title[1:]),
        headings=[path for path, _ in columns],
        entries=pd.DataFrame(dict(enumerate(column for _, column in columns))),
        sheet=pd.concat(sheets, axis=1),
    )


def _named(metric: Metric) -> str:
    asides = ", ".join(filter(None, [_SHORT.get(metric.name), "%" * metric.percent]))
    return f"{metric.label} ({asides})" if asides else metric.label
