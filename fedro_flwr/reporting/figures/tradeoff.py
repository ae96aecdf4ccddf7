"""A metric against f̂: what underestimating and overestimating f each cost."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedro_flwr.reporting import paper, style
from fedro_flwr.reporting.figures.facets import Chart, facets, naming
from fedro_flwr.reporting.frame import by_seed, follows, groups, varying
from fedro_flwr.reporting.labels import FHAT
from fedro_flwr.reporting.layout import arrange
from fedro_flwr.settings.metrics import Metric


def against_fhat(cells: pd.DataFrame, metric: Metric, with_paper: bool) -> Iterator[Chart]:
    swept = varying(cells)
    if follows(cells, "fhat", [key for key in swept if key != "fhat"]):
        return
    cells = cells.assign(estimate=cells.fhat.astype(str).astype(int))
    lines = tuple(key for key in ("alpha", "strategy") if key in swept)[:1]
    names = [", ".join(naming(line)) for line, _ in groups(cells, lines)]

    def draw(ax: Axes, panel: pd.DataFrame) -> None:
        for line, points in groups(panel.sort_values("fhat"), lines):
            k = names.index(name := ", ".join(naming(line)))
            fhat, mean, std = points.estimate, points["mean"], points["std"].fillna(0)
            look = style.points(k)
            ax.plot(fhat, mean, label=name, **look)
            least = min(by_seed(runs, metric).min() for runs in points.runs)
            ax.vlines(
                fhat, *style.band(mean, std, least, metric.most), color=look["color"], linewidth=0.9
            )
            if std.any():
                ax.plot([], [], "|", color="0.4", markersize=8, label="± 1 s.d. over seeds")
            theirs = [paper.accuracy(run.settings) for run in points.run]
            if with_paper and any(theirs):
                look |= {"linestyle": ":", "linewidth": 1, "mfc": "white", "zorder": 1.9}
                ax.plot(fhat, np.array(theirs, float), label=f"{name}, paper".lstrip(", "), **look)
        if not metric.percent:
            style.scale_to_lines(ax)
        _mark_f(ax, int(panel.f.iloc[0]), panel.estimate)

    panels = [
        (f | grid.fixed, grid.cells)
        for f, part in groups(cells, ["f"])
        for grid in arrange(part, ("fhat",), lines).tables
    ]
    caption = (
        f"The {metric.label} against the estimate {FHAT}, which is below f where it is shaded."
    )
    if cells["std"].notna().any():
        caption += " Bars are standard deviations over seeds."
    x = f"estimate {FHAT}"
    yield from facets(
        "tradeoff", caption, panels, draw, x, metric.heading, height=2.5, legend=names
    )


def _mark_f(ax: Axes, f: int, fhat: pd.Series) -> None:
    left, right = min(fhat.min(), f) - 0.4, max(fhat.max(), f) + 0.4
    if fhat.min() < f:
        ax.axvspan(left, f, color="0.945", lw=0, zorder=0, label=style.text(f"{FHAT} < f"))
    ax.axvline(f, color="0.4", linestyle="--", lw=0.9, label=style.text(f"{FHAT} = f"), zorder=1)
    ax.set_xlim(left, right)
    ax.xaxis.set_major_locator(
        MaxNLocator(5 if style.is_narrow() else 9, integer=True, steps=[1, 2, 5, 10])
    )
