"""One run's learning curve."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedro_flwr.files import write_atomically
from fedro_flwr.reporting import style
from fedro_flwr.reporting.series import series
from fedro_flwr.reporting.words import show
from fedro_flwr.store import Run

CURVE = "curve.png"


def save_curve(run: Run) -> Path:
    """Write curve.png into the run's folder."""
    write_atomically(run.path / CURVE, style.render(curve(run), "png", dpi=150))
    return run.path / CURVE


def curve(run: Run) -> Figure:
    figure, (left, right) = style.panels(2, height=2.4, sharex=True)
    if run.settings["data"] == "quadratic":
        _plot(left, run, "squared gradient", grad_sq="")
        _plot(right, run, "gap to the optimum", gap="")
    else:
        t, accuracy = series(run, "accuracy")
        left.plot(t, 100 * accuracy, **style.line(0), **_dots(t))
        left.set_ylim(0, 100)
        style.label(left, x="round", y="test accuracy (%)")
        _plot(right, run, "loss", loss="test", train_loss="training")
        right.legend(fontsize=style.SMALL, frameon=False, loc="best")
    keys = ("data", "strategy", "attack", "n", "f", "fhat")
    # Plain "fhat": setting one formula would take longer than all the rest of the figure.
    title = "  ".join(f"{key}={show(run.settings[key])}" for key in keys)
    status = "" if run.status == "finished" else f"  ({run.status})"
    figure.suptitle(style.text(title, 100) + status, fontsize=style.NORMAL)
    return figure


def _plot(ax: Axes, run: Run, name: str, **labels: str) -> None:
    curves = [series(run, key) for key in labels]
    for index, ((t, y), label) in enumerate(zip(curves, labels.values(), strict=True)):
        ax.plot(t, style.bounded(y), label=label, **style.line(index), **_dots(t))
    style.scale_to(ax, np.concatenate([y for _, y in curves]))
    style.label(ax, x="round", y=name)


def _dots(t: np.ndarray) -> dict[str, Any]:
    """So that a run of one round shows something."""
    return {"marker": "o", "markersize": 3} if len(t) < 12 else {}
