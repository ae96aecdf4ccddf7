"""What the figures share: a name and caption, and the way that cells are dealt into panels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from fedro_flwr.reporting import style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.grid import Grid, Values
from fedro_flwr.reporting.options import Keys
from fedro_flwr.reporting.words import label, show

T = TypeVar("T")

MOST_PANELS = 16
ACCURACY = "test accuracy (%)"

_TITLE_ROOM = 84  # characters across a figure


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Panel:
    """One column of a table."""

    settings: dict[str, Any]
    cells: dict[Values, Cell]  # by row


def columns(grids: Sequence[Grid], wanted: Callable[[Cell], bool]) -> list[Panel]:
    panels = [
        Panel(
            grid.fixed | dict(zip(grid.columns, column, strict=True)),
            {c.at(grid.rows): c for c in grid.cells if c.at(grid.columns) == column and wanted(c)},
        )
        for grid in grids
        for column in grid.across
    ]
    return [panel for panel in panels if panel.cells]


def paged(
    name: str,
    caption: str,
    items: Sequence[T],
    draw: Callable[[Sequence[T]], Figure],
    most: int = 0,
) -> Iterator[Chart]:
    """Draw one panel for each item, on as many figures as keep the panels legible."""
    most = most or MOST_PANELS
    for page, start in enumerate(range(0, len(items), most), 1):
        figure = draw(items[start : start + most])
        yield Chart(name if page == 1 else f"{name}-page{page}", caption, figure)


def per_row(count: int) -> int:
    return 2 if count == 4 else 3 if count <= 9 else 4


def width(axes: Sequence[Axes]) -> int:
    """How many panels stand side by side."""
    layout = axes[0].get_gridspec()
    return layout.ncols if layout else 1


def naming(keys: Keys, values: Values) -> str:
    return ", ".join(style.text(label(*pair), 32) for pair in zip(keys, values, strict=True))


def label_panels(axes: Sequence[Axes], titles: Sequence[dict[str, Any]], x: str, y: str) -> None:
    """Title each panel with its settings, and name the axes along the figure's edges only."""
    across = width(axes)
    names = [[naming((key,), (value,)) for key, value in title.items()] for title in titles]
    crowded = max(len(", ".join(each)) for each in names) * across > _TITLE_ROOM
    for index, (ax, parts) in enumerate(zip(axes, names, strict=True)):
        style.label(
            ax,
            title=("\n" if crowded else ", ").join(parts),
            x=x if index + across >= len(axes) else "",
            y=y if index % across == 0 else "",
        )
        if crowded:
            ax.title.set_fontsize(style.SMALL)


def ticks(axis: Axis, values: Sequence[Values]) -> None:
    """One tick for each row or column of a table. Names under a panel are slanted to fit."""
    names = [style.text(", ".join(map(show, each)), 30) for each in values]
    slanted = isinstance(axis, XAxis) and max(map(len, names)) > 4
    look: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(len(names)), names, **(look if slanted else {}))
