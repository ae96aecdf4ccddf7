"""The votes that a rule gave, by round."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes

from fedro_flwr.reporting import style
from fedro_flwr.reporting.curves import series
from fedro_flwr.reporting.figures.facets import Chart, facets, measuring
from fedro_flwr.reporting.frame import groups
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.store.reading import Run

_LINES: dict[str, dict[str, Any]] = {
    "honest_vote": {"label": "honest, mean", "color": style.COLOURS[0]},
    "least_honest_vote": {"label": "honest, least", "color": style.COLOURS[5], "linestyle": ":"},
    "byzantine_vote": {"label": "Byzantine, mean", "color": style.COLOURS[1], "linestyle": "--"},
}


def by_round(grid: Grid) -> Iterator[Chart]:
    def draw(ax: Axes, run: Run) -> None:
        for key, look in _LINES.items():
            if measuring(key)(run):
                ax.plot(*series(run, key), **look)
        ax.set_ylim(-0.03, 1.03)

    cells = groups(grid.cells, grid.splits + grid.columns + grid.rows)
    panels = [
        (place, run) for place, cell in cells if measuring("honest_vote")(run := cell.run.item())
    ]
    caption = "The clients' votes, for the first seed. A low vote is no accusation."
    yield from facets("votes", caption, panels, draw, "round", "vote", sharex=True, sharey=True)
