"""A report's figures. Each is drawn only if the runs have something to show in it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import pandas as pd

from fedro_flwr.reporting.figures import clients, heat, learning, ratios, tradeoff, votes
from fedro_flwr.reporting.figures.facets import Chart
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.measures import described
from fedro_flwr.settings.metrics import ACCURACY, Metric

_MOST_CASES = 8


def charts(grids: Mapping[Metric, Grid], paper: bool, suffix: str) -> Iterator[Chart]:
    """The first metric's figures have plain names, and the others' end in `-of-METRIC`."""
    metric, grid = next(iter(grids.items()))
    runs = [*grid.cells.runs.explode()]
    telling = lines = grid
    if grid.rows == ("attack",):
        telling = lines = replace(grid, cells=pd.concat(_telling(x, metric) for x in grid.tables))
        if grid.columns:
            # The rules share a panel, and each attack has a panel of its own.
            lines = replace(telling, rows=grid.columns, columns=grid.rows)
    for each, own in grids.items():
        numbered = own.cells[(own.cells.seeds > 0) & own.cells.fhat.astype(str).str.isdecimal()]
        column = described(runs, each.name.partition(":")[0])
        if len(runs) == 1 and each == metric and column in runs[0].metrics[:2]:
            curves = learning.of_run(runs[0])
        else:
            curves = learning.curves(lines, column)
        ending = "" if each == metric else "-of-" + re.sub(r"\W", "_", each.name, flags=re.ASCII)
        for chart in chain(
            tradeoff.against_fhat(numbered, each, paper and each == ACCURACY),
            heat.fhat_against_f(numbered, each),
            heat.rules_against_attacks(own, each),
            curves,
        ):
            yield chart._replace(name=chart.name + suffix + ending)
    if len(runs) == 1:
        by_round = ratios.of_run(runs[0])
    else:
        by_round = chain(ratios.of_cells(telling), learning.spread(lines))
    for chart in chain(
        by_round,
        learning.shares(lines),
        learning.own_numbers(lines),
        clients.against_unusualness(lines),
        votes.by_round(telling),
        heat.class_shares(grid.cells),
    ):
        yield chart._replace(name=chart.name + suffix)


def _telling(grid: Grid, metric: Metric) -> pd.DataFrame:
    """The cells that get panels. Among many cases, only the first and each rule's worst do."""
    if len(grid.down) <= _MOST_CASES:
        return grid.cells
    ranked = grid.cells.sort_values("mean", ascending=metric.sign > 0)
    worst = ranked.drop_duplicates([*grid.columns]) if grid.columns else ranked.head(1)
    return grid.cells[grid.cells.attack.isin([*grid.down[0], *worst.attack])]
