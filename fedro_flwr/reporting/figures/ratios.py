"""The error ratio that was measured in training, beside the paper's bounds on κ."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr.errors import UsageError
from fedro_flwr.reporting import style
from fedro_flwr.reporting.curves import pair, plot, series
from fedro_flwr.reporting.figures.facets import Chart, facets, measuring, ticks
from fedro_flwr.reporting.labels import symbol
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.measures import SPREAD
from fedro_flwr.store.reading import Run
from fedro_flwr.theory import kappa_bounds

# An exact mean errs by rounding alone, and a broken rule without limit. Neither sets the scale.
LEAST, MOST = 1e-4, 1e4
BLUE, RED, GREEN = style.COLOURS[:3]
MEANING = (
    "The error ratio is the squared distance of the rule's output from the honest mean, over the "
    "spread of the honest updates. κ is its worst case over all inputs, so a measured ratio may "
    "lie under the lower bound, but never over the upper. A bound that is infinite or unknown is "
    "not drawn."
)


def of_run(run: Run) -> Iterator[Chart]:
    if measuring("error_ratio")(run):
        figure, (left, right) = pair()
        t, ratio = series(run, "error_ratio")
        left.plot(t, ratio.clip(LEAST, MOST), label="measured", color=BLUE)
        _draw_limits(left, t, ratio, ratio, bounds(run), (":", "--"))
        _scale_axis(left)
        left.set(xlabel="round", ylabel="error ratio")
        plot(right, run, SPREAD)
        style.legend(figure)
        yield Chart("error_ratio", f"Error ratio and honest spread by round. {MEANING}", figure)


def of_cells(grid: Grid) -> Iterator[Chart]:
    keys, order = grid.rows, grid.down

    def draw(ax: Axes, cells: pd.DataFrame) -> None:
        x = np.array([order.index(tuple(row)) for row in cells[[*keys]].to_numpy()])
        ratios = [
            np.concatenate([series(r, "error_ratio")[1] for r in runs]) for runs in cells.runs
        ]
        ratios = [np.nan_to_num(each, nan=2 * MOST).clip(LEAST / 2, 2 * MOST) for each in ratios]
        median, largest = np.array([(np.median(each), each.max()) for each in ratios]).T
        ax.vlines(x, median.clip(LEAST, MOST), largest.clip(LEAST, MOST), color=BLUE, linewidth=1)
        inside = (median >= LEAST) & (median <= MOST)
        ax.plot(x[inside], median[inside], "o", color=BLUE, label="measured")
        # A cell's bound is that of its hardest round, and unknown if any round's is.
        hardest = np.array([np.concatenate([*map(bounds, runs)]).max(0) for runs in cells.runs])
        _draw_limits(ax, x, median, largest, hardest, ("x", "_"))
        ticks(ax.xaxis, order)
        ax.set_xlim(-0.6, len(order) - 0.4)

    caption = f"The median error ratio of all rounds and seeds, and a bar to the largest. {MEANING}"
    panels = grid.having(measuring("error_ratio")).by_column()
    # About six names fit along an inch.
    x, across = ", ".join(map(symbol, keys)), min(4, max(1, int(5.8 * style.room()) // len(order)))
    layout: dict[str, Any] = {"most_across": across, "sharex": style.is_narrow(), "sharey": True}
    for chart in facets("error_ratio", caption, panels, draw, x, "error ratio", **layout):
        _scale_axis(chart.figure.axes[0])
        yield chart


def bounds(run: Run) -> np.ndarray:
    """The lower and upper bound for each round with an error ratio; NaN where there is none.

    They follow the round's own counts, which sampling changes. The record does not say whose
    replies were lost, so a round that lost any has no bounds.
    """
    found = [
        _bounds(run.settings["strategy"], row.get("used"), row.get("byzantine"), row.get("fhat"))
        if row.get("used") == row.get("sampled")
        else (None, None)
        for row in run.rounds
        if row.get("error_ratio") is not None
    ]
    return np.array(found, float).reshape(-1, 2)


@cache
def _bounds(rule: str, n: int, f: int, fhat: int) -> tuple[float | None, float | None]:
    # No bounds are known for a user's own rule, or for a sample in which half were Byzantine.
    with suppress(UsageError):
        known = kappa_bounds(str(rule), n=n, f=f, fhat=fhat)
        return known.lower, known.upper
    return None, None


def _draw_limits(
    ax: Axes,
    x: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    both: np.ndarray,
    marks: Sequence[str],
) -> None:
    """Mark the ratios that lie off the scale, and draw the lower and the upper bounds."""
    off_scale = ((low < LEAST, LEAST, "v", "under 10⁻⁴"), (high > MOST, MOST, "^", "over 10⁴"))
    for beyond, edge, marker, name in off_scale:
        if beyond.any():
            ax.plot(x[beyond], [edge] * beyond.sum(), marker, color=BLUE, mfc="white", label=name)
    for y, mark, colour, side in zip(both.T, marks, (GREEN, RED), ("lower", "upper"), strict=True):
        if (drawn := np.isfinite(y) & (y > 0)).any():
            look: dict[str, Any] = {"color": colour, "ms": 8 if mark == "_" else 4, "mew": 1.2}
            ax.step(
                x, np.where(drawn, y, np.nan), mark, where="mid", label=f"{side} bound on κ", **look
            )


def _scale_axis(ax: Axes) -> None:
    style.logarithmic(ax)
    low, high = ax.get_ylim()
    # The range is wide enough for two powers of ten to be labelled.
    ax.set_ylim(min(low, 0.08), max(high, 1.2))
