"""The votes that a rule gave, by round."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes

from fedro_flwr.reporting import style
from fedro_flwr.reporting.curves import series
from fedro_flwr.reporting.figures.facets import Chart, Title, facets, measured
from fedro_flwr.reporting.frame import groups
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.store.reading import Run

_LINES: dict[str, dict[str, Any]] = {
    "honest_vote": {"label": "honest, mean", "color": style.COLOURS[0]},
    "least_honest_vote": {"label": "honest, least", "color": style.COLOURS[5], "linestyle": ":"},
    "byzantine_vote": {"label": "Byzantine, mean", "color": style.COLOURS[1], "linestyle": "--"},
}


def by_round(grids: Sequence[Grid]) -> Iterator[Chart]:
    def draw(ax: Axes, run: Run) -> None:
        for key, look in _LINES.items():
            if measured([run], key):
                ax.plot(*series(run, key), **look)
        ax.set_ylim(-0.03, 1.03)

    panels: list[tuple[Title, Run]] = [
        (grid.fixed | place, cell.run.iloc[0])
        for grid in grids
        for place, cell in groups(grid.cells, grid.columns + grid.rows)
        if measured([*cell.run], "honest_vote")
    ]
    caption = "The clients' votes, for the first seed. A low vote is no accusation."
    yield from facets("votes", caption, panels, draw, "round", "vote", sharex=True, sharey=True)
