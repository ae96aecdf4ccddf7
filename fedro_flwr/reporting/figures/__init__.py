"""A report's figures. Each is drawn only if the runs have something to show in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pandas as pd

from fedro_flwr.reporting.figures import clients, heat, learning, ratios, tradeoff, votes
from fedro_flwr.reporting.figures.facets import Chart
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.settings.metrics import Metric

_MOST_CASES = 8


def charts(grids: Sequence[Grid], metric: Metric, with_paper: bool, suffix: str) -> Iterator[Chart]:
    cells = pd.concat([grid.cells for grid in grids])
    numbered = cells[(cells.seeds > 0) & cells.fhat.astype(str).str.isdecimal()]
    runs = [*cells.runs.explode()]
    telling = [_telling(grid, metric) for grid in grids]
    lines = [_turned(grid) if grid.rows == ("attack",) else grid for grid in telling]
    if len(runs) == 1:
        by_round = chain(learning.of_run(runs[0]), ratios.of_run(runs[0]))
    else:
        by_round = chain(
            learning.curves(lines, metric), ratios.of_cells(telling), learning.spread(lines)
        )
    for chart in chain(
        tradeoff.against_fhat(numbered, metric, with_paper),
        heat.fhat_against_f(numbered, metric),
        heat.rules_against_attacks(grids, metric),
        by_round,
        learning.shares(lines),
        learning.own_numbers(lines),
        clients.against_unusualness(lines),
        votes.by_round(telling),
        heat.class_shares(cells),
    ):
        yield chart._replace(name=chart.name + suffix)


def _telling(grid: Grid, metric: Metric) -> Grid:
    """Of an exam's many cases, the first and each rule's worst. The others get no panels."""
    if grid.rows != ("attack",) or len(grid.down) <= _MOST_CASES:
        return grid
    ranked = grid.cells.sort_values("mean", ascending=metric.higher_is_better)
    worst = ranked.drop_duplicates([*grid.columns]) if grid.columns else ranked.head(1)
    return replace(grid, cells=grid.cells[grid.cells.attack.isin([*grid.down[0], *worst.attack])])


def _turned(grid: Grid) -> Grid:
    """So that the rules share a panel, and each attack has its own."""
    return replace(grid, rows=grid.columns, columns=grid.rows) if grid.columns else grid
