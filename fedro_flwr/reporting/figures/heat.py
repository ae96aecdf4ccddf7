"""Heat maps: f̂ against f, rules against attacks, and clients against classes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.patches import Rectangle

from fedro_flwr.reporting import style
from fedro_flwr.reporting.figures.facets import Chart, facets, ticks
from fedro_flwr.reporting.frame import groups, varying
from fedro_flwr.reporting.labels import FHAT, symbol
from fedro_flwr.reporting.layout import Grid, arrange
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.store.reading import Run

_MOST_NAMES = 20


def fhat_against_f(cells: pd.DataFrame, metric: Metric) -> Iterator[Chart]:
    grids = arrange(cells, ("fhat",), ("f",)).tables
    grids = [grid for grid in grids if len(grid.cells) > max(len(grid.down), len(grid.across))]
    caption = f"The {metric.label} for each estimate {FHAT} and true f. A frame marks {FHAT} = f."
    yield from _heat_maps("heatmap", caption, grids, metric, named=False)


def rules_against_attacks(grid: Grid, metric: Metric) -> Iterator[Chart]:
    grid = replace(grid, cells=grid.cells[~grid.cells.lacks])
    grids = grid.tables if {"strategy", "attack"} <= {*grid.rows, *grid.columns} else []
    grids = [g for g in grids if min(len(g.down), len(g.across)) > 1 and g.cells.seeds.any()]
    caption = f"The {metric.label} of each rule under each attack."
    yield from _heat_maps("attacks", caption, grids, metric, named=True)


def class_shares(cells: pd.DataFrame) -> Iterator[Chart]:
    def draw(ax: Axes, run: Run) -> None:
        n, classes = (counts := _counts(run)).shape
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
        _tiles(ax, shares.T, cmap="Blues", norm=PowerNorm(0.6, 0, 100), rasterized=n > 50)
        if classes <= _MOST_NAMES and (names := run.measured("classes")):
            ticks(ax.yaxis, [(str(name),) for name in names[:classes]], str)
        if n <= _MOST_NAMES and run.settings["partition"] == "natural":
            ticks(ax.xaxis, [(str(name),) for name in run.measured("clients") or range(n)], str)
        if f := run.settings["f"]:
            ax.axvline(n - f - 0.5, color=style.COLOURS[1], linestyle="--")

    keys = [k for k in varying(cells) if k.partition(".")[0] in ("data", "partition", "n", "alpha")]
    panels = []
    for split, part in groups(cells, keys):
        if runs := [run for run in part.runs.explode() if _counts(run).size]:
            run = min(runs, key=lambda run: (run.settings["seed"], -run.settings["f"]))
            panels.append((split | {"seed": str(run.settings["seed"])}, run))
    caption = "Each client's classes."
    if any(run.settings["f"] for _, run in panels):
        caption += " The last f clients, right of the dashed line, are the Byzantine ones."
    scale = "share of the client's data (%)"
    yield from facets(
        "classes", caption, panels, draw, "client", "class", height=2.1, colours=scale
    )


def _heat_maps(
    name: str, caption: str, grids: Sequence[Grid], metric: Metric, named: bool
) -> Iterator[Chart]:
    """`named` says that the axes carry names, which need more room than numbers."""
    if not grids:
        return
    cells = pd.concat([grid.cells for grid in grids])
    margin = 0.5 if metric.percent else 1e-12
    norm = Normalize(cells["mean"].min() - margin, cells["mean"].max() + margin)
    down, across = max(len(g.down) for g in grids), max(len(g.across) for g in grids)
    # Tiles show as many digits as fit, and only their colour if none do.
    longest = max(len(", ".join(row)) for grid in grids for row in grid.down)
    inches = style.room() - 0.06 * min(longest, 36) - (0.4 if style.is_narrow() else 1.1)
    fitting = (
        number
        for number in ((".1f", ".0f") if metric.percent else (".3g", ".2g"))
        if 0.06 * max(len(format(x, number)) for x in cells["mean"]) < inches / across
    )
    number = next(fitting, "")

    def draw(ax: Axes, grid: Grid) -> None:
        means, diverged = (grid.pivot(k).to_numpy(float) for k in ("mean", "diverged"))
        rows, columns = grid.down, grid.across
        for y, x in np.argwhere(~np.isnan(means)):
            text = (format(means[y, x], number) if number else "") + "†" * int(diverged[y, x])
            dark = (norm(means[y, x]) < 0.55) == (metric.sign >= 0)
            look = {"color": "white" if dark else "black", "in_layout": False}
            ax.text(x, y, text, look, ha="center", va="center")
            if not named and rows[y] == columns[x]:
                frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=1.3, zorder=3)
                ax.add_patch(frame).set(clip_on=False, in_layout=False)
        colours = "viridis" if metric.sign >= 0 else "viridis_r"
        _tiles(ax, means, cmap=colours, norm=norm, edgecolors="white", linewidth=0.5)
        ticks(ax.xaxis, columns)
        ticks(ax.yaxis, rows)

    if cells.diverged.any():
        caption += " † A run diverged."
    if cells["mean"].count() < sum(len(grid.down) * len(grid.across) for grid in grids):
        caption += " A blank tile has no result."
    x, y = (", ".join(map(symbol, keys)) for keys in (grids[0].columns, grids[0].rows))
    size: dict[str, Any] = {"height": min(0.24, 6 / down) * max(down, 4) + 0.5}
    size["most_across"] = 1 if named else min(4, max(1, 12 // across))
    panels = [(grid.fixed, grid) for grid in grids]
    for chart in facets(name, caption, panels, draw, x, y, colours=metric.heading, **size):
        if across > 6 or longest > 20:
            chart.figure.set_figwidth(style.room())
        yield chart


def _tiles(ax: Axes, values: np.ndarray, **look: Any) -> None:
    """A matrix as coloured tiles, centred on whole numbers, with its first row on top."""
    y, x = (np.arange(size + 1) - 0.5 for size in values.shape)
    ax.grid(False)
    ax.pcolormesh(x, y, values, **look)
    ax.set_ylim(y[-1], y[0])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def _counts(run: Run) -> np.ndarray:
    """The number of examples for each client and class, or an empty array if unrecorded."""
    with suppress(TypeError, ValueError):
        return np.array(run.measured("class_counts") or [], float, ndmin=2)
    return np.empty((0, 0))
