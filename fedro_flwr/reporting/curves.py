"""One run's learning curve. Every run ends by drawing it, so it does without pandas."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedro_flwr._util.files import write_atomically
from fedro_flwr._util.words import show
from fedro_flwr.reporting import style
from fedro_flwr.settings.metrics import ACCURACY, LOSS, TRAIN_LOSS, Metric
from fedro_flwr.store.layout import CURVE
from fedro_flwr.store.reading import Run


def save_curve(run: Run) -> Path:
    with style.applied():
        write_atomically(run.path / CURVE, style.render(curve(run), "png", dpi=150))
    return run.path / CURVE


def curve(run: Run) -> Figure:
    """Plot the task's first two metrics. The training loss is drawn beside the test loss."""
    metrics = run.metrics[:2] or (ACCURACY,)
    figure, axes = pair(len(metrics))
    for ax, metric in zip(axes, metrics, strict=True):
        plot(ax, run, *([LOSS, TRAIN_LOSS] if metric == LOSS else [metric]))
        if metric == LOSS:
            ax.set_ylabel("loss")
            ax.legend()
    # The title says "fhat", since typesetting a formula would take longer than all the rest.
    keys = ("data", "strategy", "attack", "n", "f", "fhat")
    title = style.text(" ".join(f"{key}={show(run.settings[key])}" for key in keys), 100)
    title += f" ({run.status})" if run.status != "finished" else ""
    figure.suptitle(style.broken(title, figure.get_figwidth(), 8.5))
    return figure


def pair(count: int = 2) -> tuple[Figure, list[Axes]]:
    """Panels side by side, or one under the other if the figure is narrow."""
    return style.panels(count, *((1, 1.5) if style.is_narrow() else (2, 2.4)), sharex=True)


def plot(ax: Axes, run: Run, *metrics: Metric) -> None:
    for index, metric in enumerate(metrics):
        t, y = series(run, metric.name)
        name = metric.label if len(metrics) > 1 else None
        # Short runs get dots, so that a run of one round shows something.
        dots = "o" if len(t) < 12 else ""
        ax.plot(t, metric.scale * style.bounded(y), label=name, marker=dots, **style.line(index))
    ax.set(xlabel="round", ylabel=style.text(metrics[0].heading))
    if metrics[0].percent:
        ax.set_ylim(0, 100)
    else:
        style.scale_to_lines(ax)


def series(run: Run, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The rounds in which `key` was measured, and its values."""
    pairs = [(row["round"], row[key]) for row in run.rounds if row.get(key) is not None]
    t, y = np.array(pairs, float).reshape(-1, 2).T
    return t, y
