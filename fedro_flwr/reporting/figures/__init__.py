"""A report's figures. Each is drawn only if the runs have something to show in it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import pandas as pd

from fedro_flwr.reporting.figures import clients, heat, learning, ratios, tradeoff, votes
from fedro_flwr.reporting.figures.facets import Chart
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.settings.metrics import Metric

_MOST_CASES = 8


def charts(grid: Grid, metric: Metric, with_paper: bool, suffix: str) -> Iterator[Chart]:
    cells, runs = grid.cells, [*grid.cells.runs.explode()]
    numbered = cells[(cells.seeds > 0) & cells.fhat.astype(str).str.isdecimal()]
    telling = lines = grid
    if grid.rows == ("attack",):
        telling = lines = replace(grid, cells=pd.concat(_telling(x, metric) for x in grid.tables))
        if grid.columns:
            # The rules share a panel, and each attack has a panel of its own.
            lines = replace(telling, rows=grid.columns, columns=grid.rows)
    if len(runs) == 1:
        by_round = chain(learning.of_run(runs[0]), ratios.of_run(runs[0]))
    else:
        by_round = chain(
            learning.curves(lines, metric), ratios.of_cells(telling), learning.spread(lines)
        )
    for chart in chain(
        tradeoff.against_fhat(numbered, metric, with_paper),
        heat.fhat_against_f(numbered, metric),
        heat.rules_against_attacks(grid, metric),
        by_round,
        learning.shares(lines),
        learning.own_numbers(lines),
        clients.against_unusualness(lines),
        votes.by_round(telling),
        heat.class_shares(cells),
    ):
        yield chart._replace(name=chart.name + suffix)


def _telling(grid: Grid, metric: Metric) -> pd.DataFrame:
    """The cells that get panels. Among many cases, only the first and each rule's worst do."""
    if len(grid.down) <= _MOST_CASES:
        return grid.cells
    ranked = grid.cells.sort_values("mean", ascending=metric.higher_is_better)
    worst = ranked.drop_duplicates([*grid.columns]) if grid.columns else ranked.head(1)
    return grid.cells[grid.cells.attack.isin([*grid.down[0], *worst.attack])]
