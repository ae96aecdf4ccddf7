"""Heat maps of accuracy: f̂ against f, and rules against attacks."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fedro_flwr.reporting import style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.figures.chart import ACCURACY, Chart, label_panels, paged, ticks
from fedro_flwr.reporting.grid import Grid, arrange
from fedro_flwr.reporting.words import FHAT, symbol


def fhat_against_f(cells: Sequence[Cell]) -> Iterator[Chart]:
    cells = [cell for cell in cells if cell.scores and isinstance(cell.settings["fhat"], int)]
    grids = arrange(cells, ("fhat",), ("f",)) if cells else []
    grids = [grid for grid in grids if len(grid.cells) > max(len(grid.down), len(grid.across))]
    caption = f"Test accuracy for each estimate {FHAT} and true f. A frame marks {FHAT} = f."
    yield from _heat_maps("heatmap", caption, grids)


def rules_against_attacks(grids: Sequence[Grid]) -> Iterator[Chart]:
    grids = [
        grid
        for grid in grids
        if {"strategy", "attack"} <= {*grid.rows, *grid.columns}
        and min(len(grid.down), len(grid.across)) > 1
        and any(cell.scores for cell in grid.cells)
    ]
    yield from _heat_maps("attacks", "Test accuracy of each rule under each attack.", grids)


def _heat_maps(name: str, caption: str, grids: Sequence[Grid]) -> Iterator[Chart]:
    if not grids:
        return
    means = [cell.mean for grid in grids for cell in grid.cells if cell.mean is not None]
    norm = Normalize(min(means) - 0.5, max(means) + 0.5)
    down, across = max(len(g.down) for g in grids), max(len(g.across) for g in grids)
    named = name == "attacks"  # names need more room than numbers
    per_row = 1 if named else min(4, max(1, 12 // across))

    def draw(page: Sequence[Grid]) -> Figure:
        figure, axes = style.panels(
            len(page), per_row, height=0.24 * down + (0.8 if named else 0.5)
        )
        if across > 6:
            figure.set_figwidth(style.WIDTH)
        for ax, grid in zip(axes, page, strict=True):
            _heat_map(ax, grid, norm, frame=not named)
        x, y = (style.text(", ".join(map(symbol, k))) for k in (page[0].columns, page[0].rows))
        label_panels(axes, [grid.fixed for grid in page], x, y)
        style.colour_bar(figure, axes, ACCURACY)
        return figure

    if any(cell.diverged for grid in grids for cell in grid.cells):
        caption += " † A run diverged."
    if len(means) < sum(len(grid.down) * len(grid.across) for grid in grids):
        caption += " A blank tile has no result."
    yield from paged(name, caption, grids, draw, most=3 * per_row)


def _heat_map(ax: Axes, grid: Grid, norm: Normalize, frame: bool) -> None:
    down, across, slots = grid.down, grid.across, grid.slots
    means = np.full((len(down), len(across)), np.nan)
    for (row, column), cell in slots.items():
        if cell.mean is None:
            continue
        y, x = down.index(row), across.index(column)
        means[y, x] = cell.mean
        text = f"{cell.mean:.1f}{'†' * cell.diverged}"
        colour = "white" if norm(cell.mean) < 0.55 else "black"
        look = {"fontsize": style.SMALL, "color": colour, "in_layout": False}
        ax.text(x, y, text, look, ha="center", va="center")
        if frame and row == column:
            box = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, edgecolor="black", linewidth=1.3)
            ax.add_patch(box).set(clip_on=False, in_layout=False, zorder=3)
    style.tiles(ax, means, cmap="viridis", norm=norm, edgecolors="white", linewidth=0.5)
    ticks(ax.xaxis, across)
    ticks(ax.yaxis, down)
