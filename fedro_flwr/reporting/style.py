"""The look of every figure: sized for a paper's page, and readable with any colour vision.

figure, axes = style.panels(2)
axes[0].plot(x, y, label="cwtm", **style.line(0))
style.label(axes[0], title="f = 4", x="round", y="gap")
style.legend(figure)
style.render(figure, "pdf")
"""

import io
import re
import warnings
from collections.abc import Sequence
from math import ceil, inf, log10
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fedro_flwr.reporting.words import FHAT, printable

# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#666666"
SMALL, NORMAL = 7.5, 9  # points
WIDTH = 7.0  # inches: both columns of a page
DPI = 200

_METADATA = {"pdf": {"CreationDate": None}}


def panels(
    count: int = 1, per_row: int = 3, height: float = 2.3, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` styled panels, each `height` inches tall. Takes `sharex` and `sharey`."""
    rows = ceil(count / per_row)
    columns = ceil(count / rows)
    figure = Figure((WIDTH if columns > 1 else 4.6, height * rows + 0.4), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in axes[count:]:
        unused.remove()
    for ax in axes[:count]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set(color=GREY, linewidth=0.7)
        ax.tick_params(which="both", labelsize=SMALL, color=GREY, width=0.7)
        ax.grid(axis="y", color="#E4E4E4", linewidth=0.6)
        ax.set_axisbelow(True)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, axes[:count]


def line(index: int) -> dict[str, Any]:
    """For lines that are in no order. Dashes take over when the colours run out."""
    lap, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[lap % len(DASHES)], "linewidth": 1.3}


def ramp(index: int, count: int) -> dict[str, Any]:
    """For lines in order, from dark to light. Neighbours differ in their dashes too."""
    colour = colormaps["viridis"](0.88 * index / max(count - 1, 1))
    return {"color": colour, "linestyle": DASHES[index % 2], "linewidth": 1.3}


def label(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """The texts go to matplotlib as they are: pass any from a run folder through `text`."""
    ax.set_title(title, fontsize=NORMAL, y=1)  # a given height spares a slow search for one
    ax.set_xlabel(x, fontsize=NORMAL)
    ax.set_ylabel(y, fontsize=NORMAL)


def legend(figure: Figure, order: Sequence[str] = ()) -> None:
    """One legend under all panels, with each label once: those in `order` first."""
    found = {
        name: handle
        for ax in figure.axes
        for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if not (names := [name for name in dict.fromkeys([*order, *found]) if name in found]):
        return
    longest = max(len(re.sub(r"\$.*?\$", "x", name)) for name in names)
    fitting = max(1, int(figure.get_figwidth() / (0.45 + 0.06 * longest)))
    figure.legend(
        [found[name] for name in names],
        names,
        loc="outside lower center",
        ncols=ceil(len(names) / ceil(len(names) / fitting)),
        fontsize=SMALL,
        frameon=False,
        columnspacing=1.3,
    )


def tiles(ax: Axes, values: np.ndarray, **look: Any) -> None:
    """A matrix as coloured tiles, centred on whole numbers, with its first row on top."""
    y, x = (np.arange(size + 1) - 0.5 for size in values.shape)
    ax.grid(False)
    ax.pcolormesh(x, y, values, **look)
    ax.set_ylim(y[-1], y[0])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def colour_bar(figure: Figure, axes: Sequence[Axes], name: str) -> None:
    """For panels of `tiles` on one scale."""
    bar = figure.colorbar(axes[0].collections[0], ax=axes, aspect=30, pad=0.02)
    bar.set_label(name, fontsize=NORMAL)
    bar.ax.tick_params(labelsize=SMALL, color=GREY, width=0.7)
    bar.ax.spines[:].set_visible(False)


def bounded(y: np.ndarray) -> np.ndarray:
    """Leave out what a diverging run reaches but an axis cannot hold."""
    return np.where(np.abs(y) < 1e100, y, np.nan)


def scale_to(ax: Axes, y: np.ndarray) -> None:
    """Make the vertical axis logarithmic if `y` spans orders of magnitude."""
    y = y[bounded(y) > 0]
    if len(y) and y.max() / 300 > y.min():
        logarithmic(ax)


def logarithmic(ax: Axes) -> None:
    ax.set_yscale("log", nonpositive="mask")
    ax.yaxis.set_major_locator(LogLocator(numticks=6))
    ax.yaxis.set_major_formatter(_power_of_ten)
    ax.yaxis.set_minor_locator(NullLocator())  # they are most of the cost of drawing a panel


def _power_of_ten(y: float, _: float) -> str:
    """In plain text, which is set many times faster than a formula."""
    exponent = log10(y) if 0 < y < inf else 0.5
    if abs(exponent - round(exponent)) > 1e-9:
        return f"{y:g}"
    return "10" + str(round(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def text(raw: str, most: int = 60) -> str:
    """Text from a run folder, which matplotlib must not read as maths."""
    line = printable(raw)
    line = line if len(line) <= most else f"{line[: most - 1]}…"
    line = line.replace("\\", "/").replace("$", r"\$")
    return line.replace(FHAT, r"$\hat{\mathrm{f}}$")


def render(figure: Figure, kind: str, dpi: int = DPI) -> bytes:
    """The figure as `png` or `pdf`. The same figure gives the same bytes."""
    file = io.BytesIO()
    # Publishers refuse Type 3 fonts, and matplotlib takes that choice from its settings alone.
    with rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class named in another script
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)  # once is enough for all formats
        figure.savefig(file, format=kind, dpi=dpi, metadata=_METADATA.get(kind))
    return file.getvalue()
