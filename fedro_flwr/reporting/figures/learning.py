"""Measures by round: a panel for each column of the table, and a line for each row."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr.reporting import style
from fedro_flwr.reporting.curves import curve, series
from fedro_flwr.reporting.figures.facets import Chart, facets, measuring, naming
from fedro_flwr.reporting.frame import groups
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.measures import SHARE, SPREAD
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.layout import OWN_NUMBER
from fedro_flwr.store.reading import Run

_BAND = "± 1 s.d. over seeds"


def of_run(run: Run) -> Iterator[Chart]:
    if run.rounds:
        shown = " and ".join(metric.label for metric in run.metrics[:2])
        yield Chart("curves", f"The {shown} by round.", curve(run))


def curves(grid: Grid, metric: Metric) -> Iterator[Chart]:
    caption = f"The {metric.label} by round."
    if grid.cells["std"].notna().any():
        bands = ", and bands standard deviations" if metric.percent else ""
        caption += f" Lines are means over seeds{bands}."
    if grid.cells.diverged.any():
        caption += " A cross ends the line where a run diverged."
    yield from _by_round("curves", caption, grid, metric)


def spread(grid: Grid) -> Iterator[Chart]:
    caption = (
        "The spread of the honest updates: their mean squared distance from their mean. "
        "A rule's squared error is its error ratio times this."
    )
    yield from _by_round("spread", caption, grid, SPREAD)


def shares(grid: Grid) -> Iterator[Chart]:
    caption = "The attackers' share of the result, by round. The plain mean gives them f/n."
    yield from _by_round("shares", caption, grid.having(lambda run: not run.is_calm), SHARE)


def own_numbers(grid: Grid) -> Iterator[Chart]:
    runs = (run for run in grid.cells.run if run.rounds)
    columns = dict.fromkeys(k for run in runs for k in run.rounds[0] if k.startswith(OWN_NUMBER))
    for k, column in enumerate(columns, 1):
        name = column.removeprefix(OWN_NUMBER)
        caption = f"The rule's own number {name}, by round."
        yield from _by_round(f"number{k}", caption, grid, Metric(column, name))


def over_seeds(runs: Sequence[Run], key: str) -> pd.DataFrame:
    """A column for each seed, and a row for each round that all of them measured.

    Seeds still under way are left out once another has ended, since they would cut the curve short.
    """
    found = (series(run, key) for run in [run for run in runs if run.has_result] or runs)
    columns = {k: pd.Series(style.bounded(y), t) for k, (t, y) in enumerate(found) if len(t)}
    return pd.DataFrame(columns).dropna()


def _by_round(name: str, caption: str, grid: Grid, metric: Metric) -> Iterator[Chart]:
    keys = grid.rows
    rows = [row for row, _ in groups(grid.cells, keys)]
    names = [", ".join(naming(row)) for row in rows]
    # Numbers shade from dark to light, and a lone row that is no number stands out.
    numbers = [row for row in rows if len(keys) == 1 and row[keys[0]][:1].isdecimal()]
    shaded = len(numbers) >= max(4, len(rows) - 1)

    def draw(ax: Axes, cells: pd.DataFrame) -> None:
        for row, cell in groups(cells, keys):
            look = style.line(1 if shaded else rows.index(row))
            if shaded and row in numbers:
                look = style.ramp(numbers.index(row), len(numbers))
            seeds = metric.scale * over_seeds(cell.runs.item(), metric.name)
            t, mean, band = seeds.index, seeds.mean(axis=1), seeds.std(axis=1)
            ax.plot(t, mean, label=names[rows.index(row)], linewidth=1, **look)
            # Only percentages get bands, since a band would swamp a logarithmic axis.
            if metric.percent and band.notna().any():
                low, high = style.band(mean, band, seeds.min(axis=None), metric.most)
                ax.fill_between(t, low, high, color=look["color"], alpha=0.15, lw=0)
                ax.fill_between([], [], color="black", alpha=0.15, lw=0, label=_BAND)
            if cell.diverged.item():
                ax.plot(t[-1:], mean.tail(1), "x", color=look["color"])
        if not metric.percent:
            _scale(ax)

    panels, y = grid.having(measuring(metric.name)).by_column(), metric.heading
    yield from facets(name, caption, panels, draw, "round", y, legend=names, sharey=metric.percent)


def _scale(ax: Axes) -> None:
    """Scale the axis so that runs which blow up leave by the top, and flatten no other line."""
    style.scale_to_lines(ax)
    lines = [y[y > 0] for y in (np.asarray(line.get_ydata()) for line in ax.lines) if (y > 0).any()]
    if ax.get_yscale() == "log" and max(map(max, lines)) > (ceiling := 1e4 * min(map(max, lines))):
        ax.set_ylim(min(map(min, lines)) / 2, ceiling)
