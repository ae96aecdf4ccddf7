"""How the classes are shared out among the clients."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from fedro_flwr.reporting import style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.figures.chart import Chart, label_panels, paged, per_row, ticks, width
from fedro_flwr.reporting.grid import values, varying
from fedro_flwr.reporting.words import UNSET
from fedro_flwr.store import Run

MOST_NAMES = 20

_SPLIT = ("data", "partition", "n", "alpha")


def class_shares(cells: Sequence[Cell]) -> Iterator[Chart]:
    cells = [cell for cell in cells if any(_counts(run).size for run in cell.runs)]
    if not cells:
        return
    keys = tuple(k for k in varying(cells) if k in _SPLIT or k.startswith("data."))
    runs = [_example([c for c in cells if c.at(keys) == split]) for split in values(cells, keys)]

    def draw(page: Sequence[Run]) -> Figure:
        figure, axes = style.panels(len(page), per_row(len(page)), height=2.1)
        named = None
        for index, (ax, run) in enumerate(zip(axes, page, strict=True)):
            names = (run.result or {}).get("classes")
            first = index % width(axes) == 0
            _panel(ax, run, names if first or names != named else None)
            named = names
        titles = [{key: run.settings.get(key, UNSET) for key in (*keys, "seed")} for run in page]
        label_panels(axes, titles, "client", "class")
        style.colour_bar(figure, axes, "share of the client's data (%)")
        return figure

    caption = "Each client's classes."
    if any(run.settings["f"] for run in runs):
        caption += " The last f clients, right of the dashed line, are the Byzantine ones."
    yield from paged("classes", caption, runs, draw)


def _example(cells: Sequence[Cell]) -> Run:
    """The lowest seed, at the largest f."""
    runs = (run for cell in cells for run in cell.runs if _counts(run).size)
    return min(runs, key=lambda run: (run.settings["seed"], -run.settings["f"]))


def _panel(ax: Axes, run: Run, names: Sequence[str] | None) -> None:
    counts = _counts(run)
    n, classes = counts.shape
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    style.tiles(ax, shares.T, cmap="Blues", norm=PowerNorm(0.6, 0, 100), rasterized=n > 50)
    if not names:
        ax.set_yticks([])
    elif classes <= MOST_NAMES:
        ticks(ax.yaxis, [(name,) for name in names[:classes]])
    if f := run.settings["f"]:
        ax.axvline(n - f - 0.5, color=style.COLOURS[1], linestyle="--", linewidth=1.2)


def _counts(run: Run) -> np.ndarray:
    """Clients by classes; empty if the run has recorded none."""
    try:
        return np.array((run.result or {}).get("class_counts") or [], float, ndmin=2)
    except (TypeError, ValueError):
        return np.empty((0, 0))
