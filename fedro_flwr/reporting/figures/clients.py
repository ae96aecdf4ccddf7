"""Each honest client's influence and accuracy, against how unusual its data are."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr.reporting import style
from fedro_flwr.reporting.clients import by_column
from fedro_flwr.reporting.figures.facets import Chart, facets
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.names import displayed

_MOST_POINTS = 8  # on a line. More clients are averaged in groups
_VIEWS = {
    "influence": ("influence", 1, "influence (1 is an equal share)", "influence"),
    "clients": ("client_accuracy", 100, "client's accuracy (%)", "accuracy"),
}


def against_unusualness(grids: Sequence[Grid]) -> Iterator[Chart]:
    """Only where the rows are rules or values of f̂, whose price is the question."""
    columns = [*by_column([grid for grid in grids if grid.rows[:1] in (("fhat",), ("strategy",))])]
    for name, (key, scale, heading, words) in _VIEWS.items():
        panels = [
            (place, known)
            for place, rows in columns
            if len(
                known := {k: v for k, c in rows.items() if len(v := c[["unusual", key]].dropna())}
            )
            > 1
        ]
        labels = [*dict.fromkeys(style.text(displayed(row)) for _, rows in panels for row in rows)]
        caption = (
            f"Each honest client's {words}, against how far its classes are from the others', for "
            f"the first seed. Over {_MOST_POINTS} clients are averaged in groups."
        )
        draw = partial(_draw, labels, key, scale)
        yield from facets(name, caption, panels, draw, "unusualness", heading, legend=labels)


def _draw(labels: list[str], key: str, scale: int, ax: Axes, rows: dict[str, pd.DataFrame]) -> None:
    for row, clients in rows.items():
        points = clients.groupby(pd.RangeIndex(len(clients)) * _MOST_POINTS // len(clients)).mean()
        look = style.points(labels.index(name := style.text(displayed(row))))
        ax.plot(points.unusual, scale * points[key], label=name, **look)
