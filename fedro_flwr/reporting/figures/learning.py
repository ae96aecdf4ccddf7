"""Measures by round: a panel for each column of the table, and a line for each row."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedro_flwr.reporting import style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.curves import curve
from fedro_flwr.reporting.figures.chart import (
    ACCURACY,
    Chart,
    Panel,
    columns,
    label_panels,
    naming,
    paged,
    per_row,
)
from fedro_flwr.reporting.grid import Grid, Values, values
from fedro_flwr.reporting.series import measured, over_seeds
from fedro_flwr.store import Run

Plot = Callable[[Axes, Cell, dict[str, Any]], None]


def of_run(run: Run) -> Iterator[Chart]:
    if measured([run], "accuracy"):
        yield Chart("curves", "Test accuracy and loss by round.", curve(run))


def accuracy(grids: Sequence[Grid]) -> Iterator[Chart]:
    def plot(ax: Axes, cell: Cell, look: dict[str, Any]) -> None:
        t, y = over_seeds(cell.runs, "accuracy")
        mean = 100 * y.mean(0)
        ax.plot(t, mean, **look)
        if len(y) > 1:
            band = 100 * y.std(0, ddof=1)
            ax.fill_between(t, mean - band, mean + band, color=look["color"], alpha=0.15, lw=0)
        if cell.diverged:
            ax.plot(t[-1:], mean[-1:], "x", color=look["color"], markersize=4)

    caption = "Test accuracy by round."
    cells = [cell for grid in grids for cell in grid.cells]
    if any(cell.spread is not None for cell in cells):
        caption += " Lines are means over seeds, and bands standard deviations."
    if any(cell.diverged for cell in cells):
        caption += " A cross ends the line where a run diverged."
    yield from _by_round("curves", caption, grids, "accuracy", ACCURACY, plot)


def spread(grids: Sequence[Grid]) -> Iterator[Chart]:
    def plot(ax: Axes, cell: Cell, look: dict[str, Any]) -> None:
        t, y = over_seeds(cell.runs, "spread")
        ax.plot(t, style.bounded(y).mean(0), **look)

    caption = (
        "The spread of the honest updates: their mean squared distance from their mean. "
        "A rule's squared error is its error ratio times this."
    )
    yield from _by_round("spread", caption, grids, "spread", "honest spread", plot)


def _by_round(
    name: str, caption: str, grids: Sequence[Grid], key: str, measure: str, plot: Plot
) -> Iterator[Chart]:
    keys = grids[0].rows
    rows = values((cell for grid in grids for cell in grid.cells), keys)

    def draw(page: Sequence[Panel]) -> Figure:
        shared = key == "accuracy"
        figure, axes = style.panels(len(page), per_row(len(page)), _height(page), sharey=shared)
        for ax, panel in zip(axes, page, strict=True):
            for row, cell in panel.cells.items():
                plot(ax, cell, _look(row, rows) | {"label": naming(keys, row), "linewidth": 1})
            if not shared:
                _scale(ax)
        label_panels(axes, [panel.settings for panel in page], "round", measure)
        style.legend(figure, [naming(keys, row) for row in rows])
        return figure

    yield from paged(name, caption, columns(grids, lambda cell: measured(cell.runs, key)), draw)


def _scale(ax: Axes) -> None:
    """Runs that blow up leave by the top, or they would flatten all the others."""
    curves = [y[y > 0] for y in (np.asarray(line.get_ydata()) for line in ax.lines)]
    if not (curves := [y for y in curves if len(y)]):
        return
    everything = np.concatenate(curves)
    style.scale_to(ax, everything)
    if everything.max() > (ceiling := 1e4 * min(y.max() for y in curves)):
        ax.set_ylim(everything.min() / 2, ceiling)


def _height(page: Sequence[Panel]) -> float:
    return 2.3 if len(page) <= 3 else 1.9


def _look(row: Values, rows: list[Values]) -> dict[str, Any]:
    numbers = [each for each in rows if len(each) == 1 and isinstance(each[0], int | float)]
    if len(numbers) < max(4, len(rows) - 1):
        return style.line(rows.index(row))
    # Numbers shade from dark to light, and the one that is no number (auto) stands out.
    return style.ramp(numbers.index(row), len(numbers)) if row in numbers else style.line(1)
