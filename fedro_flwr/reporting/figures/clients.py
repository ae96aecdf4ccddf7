"""Each honest client's influence and accuracy, against how unusual its data are."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr.reporting import style
from fedro_flwr.reporting.clients import Column, by_column
from fedro_flwr.reporting.figures.facets import Chart, facets
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.names import displayed

_MOST_POINTS = 8  # The most points on a line. More clients are averaged in groups.


def against_unusualness(grid: Grid) -> Iterator[Chart]:
    """These figures show the price of a defence, so the rows must be rules or values of f̂."""
    if grid.rows[:1] in (("fhat",), ("strategy",)):
        columns = [*by_column(grid)]
        yield from _chart("influence", columns, "influence", "influence (1 is an equal share)", 1)
        yield from _chart("clients", columns, "client_accuracy", "client's accuracy (%)", 100)


def _chart(name: str, columns: list[Column], key: str, heading: str, scale: int) -> Iterator[Chart]:
    def draw(ax: Axes, rows: dict[str, pd.DataFrame]) -> None:
        for row, clients in rows.items():
            points = clients.groupby(
                pd.RangeIndex(len(clients)) * _MOST_POINTS // len(clients)
            ).mean()
            look = style.points(labels.index(label := style.text(displayed(row))))
            ax.plot(points.unusual, scale * points[key], label=label, **look)

    panels = []
    for place, rows in columns:
        known = {row: x for row in rows if len(x := rows[row][["unusual", key]].dropna())}
        if len(known) > 1:
            panels.append((place, known))
    labels = [*dict.fromkeys(style.text(displayed(row)) for _, rows in panels for row in rows)]
    caption = (
        f"Each honest client's {key.removeprefix('client_')}, against how far its classes are from "
        f"the others', for the first seed. Over {_MOST_POINTS} clients are averaged in groups."
    )
    return facets(name, caption, panels, draw, "unusualness", heading, legend=labels)
