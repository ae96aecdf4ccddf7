"""The error ratio that was measured in training, beside the paper's bounds on κ."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import style
from fedro_flwr.reporting.cells import Cell
from fedro_flwr.reporting.figures.chart import (
    Chart,
    Panel,
    columns,
    label_panels,
    paged,
    per_row,
    ticks,
    width,
)
from fedro_flwr.reporting.grid import Grid, values
from fedro_flwr.reporting.series import measured, rows, series
from fedro_flwr.reporting.words import symbol
from fedro_flwr.store import Run
from fedro_flwr.theory import kappa_bounds

# An exact mean errs by rounding alone, and a broken rule without limit. Neither sets the scale.
LEAST, MOST = 1e-4, 1e4
BLUE, RED, GREEN = style.COLOURS[:3]
BOUNDS = (("lower bound on κ", GREEN), ("upper bound on κ", RED))
MEANING = (
    "The error ratio is the squared distance of the rule's output from the honest mean, over the "
    "spread of the honest updates. κ is its worst case over all inputs, so a measured ratio may "
    "lie under the lower bound, but never over the upper. A bound that is infinite or unknown is "
    "not drawn."
)


def of_run(run: Run) -> Iterator[Chart]:
    if not measured([run], "error_ratio"):
        return
    figure, (left, right) = style.panels(2, height=2.5, sharex=True)
    t, ratio = series(run, "error_ratio")
    left.plot(t, ratio.clip(LEAST, MOST), label="measured", **style.line(0))
    _mark_beyond(left, t, ratio, ratio)
    for bound, (name, colour), dashes in zip(bounds(run).T, BOUNDS, (":", "--"), strict=True):
        if (drawn := np.isfinite(bound) & (bound > 0)).any():
            y = np.where(drawn, bound, np.nan)
            left.step(t, y, dashes, where="mid", color=colour, linewidth=1.2, label=name)
    _scale(left)
    style.label(left, x="round", y="error ratio")
    t, spread = series(run, "spread")
    right.plot(t, style.bounded(spread), **style.line(0))
    style.scale_to(right, spread)
    style.label(right, x="round", y="honest spread")
    style.legend(figure)
    yield Chart("error_ratio", f"Error ratio and honest spread by round. {MEANING}", figure)


def against_bounds(grids: Sequence[Grid]) -> Iterator[Chart]:
    keys = grids[0].rows
    order = values((cell for grid in grids for cell in grid.cells), keys)

    def draw(page: Sequence[Panel]) -> Figure:
        across = min(per_row(len(page)), max(1, 40 // len(order)))
        figure, axes = style.panels(len(page), across, 2.3 if len(page) <= 3 else 1.9, sharey=True)
        for ax, panel in zip(axes, page, strict=True):
            _summarise(ax, {order.index(row): cell for row, cell in panel.cells.items()})
            ax.set_xlim(-0.6, len(order) - 0.4)
        for ax in axes[: -width(axes)]:
            ax.set_xticks([])
        for ax in axes[-width(axes) :]:
            ticks(ax.xaxis, order)
        _scale(axes[0])
        x = style.text(", ".join(map(symbol, keys)))
        label_panels(axes, [panel.settings for panel in page], x, "error ratio")
        style.legend(figure)
        return figure

    caption = f"The median error ratio of all rounds and seeds, and a bar to the largest. {MEANING}"
    panels = columns(grids, lambda cell: measured(cell.runs, "error_ratio"))
    yield from paged("error_ratio", caption, panels, draw)


def bounds(run: Run) -> np.ndarray:
    """The lower and upper bound for each round with an error ratio; NaN where there is none.

    They follow the round's own counts, which sampling changes. The record does not say whose
    replies were lost, so a round that lost any has no bounds.
    """
    rule = None if run.settings["pre"] else str(run.settings["strategy"])
    found = [
        _bounds(rule, row.get("used"), row.get("byzantine"), row.get("fhat"))
        if row.get("used") == row.get("sampled")
        else (None, None)
        for row in rows(run)
        if row.get("error_ratio") is not None
    ]
    return np.array(found, float).reshape(-1, 2)


@cache
def _bounds(rule: str | None, n: int, f: int, fhat: int) -> tuple[float | None, float | None]:
    if rule is None:
        return None, None
    try:
        known = kappa_bounds(rule, n=n, f=f, fhat=fhat)
    except UsageError:  # a user's own rule, or a sample in which half were Byzantine
        return None, None
    return known.lower, known.upper


def _summarise(ax: Axes, cells: dict[int, Cell]) -> None:
    x = np.array(list(cells))
    ratios = [np.concatenate([series(r, "error_ratio")[1] for r in c.runs]) for c in cells.values()]
    ratios = [np.nan_to_num(each, nan=2 * MOST).clip(LEAST / 2, 2 * MOST) for each in ratios]
    median, largest = np.array([(np.median(each), each.max()) for each in ratios]).T
    ax.vlines(x, median.clip(LEAST, MOST), largest.clip(LEAST, MOST), color=BLUE, linewidth=1)
    inside = (median >= LEAST) & (median <= MOST)
    ax.plot(x[inside], median[inside], "o", color=BLUE, markersize=3.2, label="measured")
    _mark_beyond(ax, x, median, largest)
    # A cell's bound is that of its hardest round, and unknown if any round's is.
    worst = np.array([np.concatenate([bounds(r) for r in c.runs]).max(0) for c in cells.values()])
    for bound, (name, colour), marker in zip(worst.T, BOUNDS, ("x", "_"), strict=True):
        if (drawn := np.isfinite(bound) & (bound > 0)).any():
            size = 8 if marker == "_" else 4
            ax.plot(x[drawn], bound[drawn], marker, color=colour, ms=size, mew=1.2, label=name)


def _mark_beyond(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for beyond, edge, marker, name in (
        (low < LEAST, LEAST, "v", "under 10⁻⁴"),
        (high > MOST, MOST, "^", "over 10⁴"),
    ):
        if beyond.any():
            y = np.full(beyond.sum(), edge)
            ax.plot(x[beyond], y, marker, color=BLUE, mfc="white", ms=4, mew=0.8, label=name)


def _scale(ax: Axes) -> None:
    style.logarithmic(ax)
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, 0.08), max(high, 1.2))  # so that two powers of ten are labelled
