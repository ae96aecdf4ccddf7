"""Accuracy against f̂: what underestimating and overestimating f each cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedro_flwr.reporting import paper, style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.figures.chart import ACCURACY, Chart, label_panels, naming, paged, per_row
from fedro_flwr.reporting.grid import Grid, Values, arrange, follows, values, varying
from fedro_flwr.reporting.words import FHAT


def accuracy_against_fhat(cells: Sequence[Cell], with_paper: bool) -> Iterator[Chart]:
    cells = [c for c in cells if c.scores and isinstance(c.settings["fhat"], int)]
    if not cells or follows(cells, "fhat", tuple(k for k in varying(cells) if k != "fhat")):
        return
    lines = tuple(key for key in ("alpha", "strategy") if key in varying(cells))[:1]
    grids = [
        replace(grid, fixed={"f": f} | grid.fixed)
        for (f,) in values(cells, ("f",))
        for grid in arrange([c for c in cells if c.settings["f"] == f], ("fhat",), lines)
    ]
    order = values(cells, lines)

    def draw(page: Sequence[Grid]) -> Figure:
        figure, axes = style.panels(len(page), per_row(len(page)), height=2.5)
        for ax, grid in zip(axes, page, strict=True):
            for line in grid.across:
                _line(ax, grid, line, order.index(line), with_paper)
            _mark_f(ax, grid)
        label_panels(axes, [g.fixed for g in page], style.text(f"estimate {FHAT}"), ACCURACY)
        style.legend(figure, [naming(lines, line) for line in order])
        return figure

    caption = f"Test accuracy against the estimate {FHAT}. Where it is shaded, {FHAT} is below f."
    if any(cell.spread is not None for cell in cells):
        caption += " Bars are standard deviations over seeds."
    yield from paged("tradeoff", caption, grids, draw)


def _line(ax: Axes, grid: Grid, line: Values, index: int, with_paper: bool) -> None:
    cells = [grid.slots[row, line] for row in grid.down if (row, line) in grid.slots]
    fhat = [cell.settings["fhat"] for cell in cells]
    means = np.array([cell.mean for cell in cells])
    marker = style.MARKERS[index % len(style.MARKERS)]
    look: dict[str, Any] = {**style.line(index), "marker": marker, "markersize": 3.5}
    ax.plot(fhat, means, label=naming(grid.columns, line), **look)
    spreads = np.array([cell.spread or 0 for cell in cells])
    ax.vlines(fhat, means - spreads, means + spreads, color=look["color"], linewidth=0.9)
    theirs = [paper.accuracy(cell.settings) for cell in cells]
    if with_paper and any(theirs):
        look |= {"linestyle": ":", "linewidth": 1, "markerfacecolor": "white", "zorder": 1.9}
        name = ", ".join(filter(None, [naming(grid.columns, line), "paper"]))
        ax.plot(fhat, np.array(theirs, float), label=name, **look)


def _mark_f(ax: Axes, grid: Grid) -> None:
    f, (least,), (most,) = grid.fixed["f"], grid.down[0], grid.down[-1]
    left, right = min(least, f) - 0.4, max(most, f) + 0.4
    if least < f:
        ax.axvspan(left, f, color="#F1F1F1", linewidth=0, zorder=0)
    name = style.text(f"{FHAT} = f")
    ax.axvline(f, color=style.GREY, linestyle="--", linewidth=0.9, label=name, zorder=1)
    ax.set_xlim(left, right)
    ax.xaxis.set_major_locator(MaxNLocator(9, integer=True, steps=[1, 2, 5, 10]))
