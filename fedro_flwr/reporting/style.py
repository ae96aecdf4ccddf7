"""The look of every figure: sized for a paper's page, and readable with any colour vision."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import ceil, inf, log10
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fedro_flwr._util.words import printable
from fedro_flwr.reporting.labels import FHAT

# Okabe and Ito's palette, without its yellow, which is faint on white, and its second orange.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#56B4E9", "#999999")
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (4, 1, 1, 1, 1, 1), (2, 2.5), (1, 3))
_FORMULA = r"\\\$|\$.*?\$"
MARKERS = "os^DvPX"
WIDTH = 7.0  # The width of both columns of a page, in inches.
_NARROW = 5.0  # Below this width, figures have smaller text and at most two panels in a row.


def applied(width: float = WIDTH) -> AbstractContextManager[None]:
    """The context in which figures must be both made and rendered. They are at most this wide."""
    sizes: dict[Any, Any] = {"figure.figsize": (width, width)}
    if width < _NARROW:
        sizes |= dict.fromkeys(["axes.titlesize", "axes.labelsize", "figure.titlesize"], 8)
        sizes |= {"font.size": 7, "legend.handlelength": 2.4, "legend.columnspacing": 1}
    return rc_context(sizes, Path(__file__).with_name("templates") / "figures.mplstyle")


def room() -> float:
    """The greatest width of the figures that are being made, in inches."""
    return float(rcParams["figure.figsize"][0])


def is_narrow() -> bool:
    return room() < _NARROW


def panels(count: int, per_row: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each `height` inches tall. `sharing` goes to `subplots`."""
    rows = ceil(count / per_row)
    columns = ceil(count / rows)
    width = room() if columns > 1 else min(room(), 4.6)
    figure = Figure((width, height * rows + 0.4), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in axes[count:]:
        unused.remove()
    for ax in axes[:count]:
        ax.xaxis.set_major_locator(
            MaxNLocator(3 if is_narrow() and columns > 1 else 5, integer=True, steps=[1, 2, 5, 10])
        )
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, axes[:count]


def line(index: int) -> dict[str, Any]:
    """The look of one of several unordered lines. They differ even in print without colour."""
    lap, dashes = divmod(index, len(DASHES))
    marked = {"marker": MARKERS[lap % len(MARKERS)], "markevery": 0.15} if lap else {}
    return {"color": COLOURS[index % len(COLOURS)], "dashes": DASHES[dashes], **marked}


def ramp(index: int, count: int) -> dict[str, Any]:
    """The look of one of several ordered lines, which shade from dark to light."""
    return line(index) | {"color": colormaps["viridis"](0.88 * index / max(count - 1, 1))}


def points(index: int) -> dict[str, Any]:
    """The look of a line through a few measured points."""
    lap, k = divmod(index, len(COLOURS))
    return {"color": COLOURS[k], "marker": MARKERS[k], "linestyle": ("-", "--", "-.")[lap % 3]}


def legend(figure: Figure, order: Sequence[str] = ()) -> None:
    """Add one legend under all panels, with each label once. Labels in `order` come first."""
    pairs = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in figure.axes)
    found = {name: handle for each in pairs for handle, name in each}
    if names := [name for name in dict.fromkeys([*order, *found]) if name in found]:
        handles, width = [found[name] for name in names], figure.get_figwidth()
        names = [broken(name, width - 0.6) for name in names]
        longest = max(len(re.sub(r"\$.*?\$", "x", name)) for name in names)
        # The first guess of the number of columns is generous, and is then measured.
        for most in range(min(len(names), int(width / (0.4 + 0.04 * longest))) or 1, 0, -1):
            columns = ceil(len(names) / ceil(len(names) / most))
            box = figure.legend(handles, names, loc="outside lower center", ncols=columns)
            inches = box.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
            if inches.width < width - 0.1 or columns == 1:
                break
            box.remove()
        figure.set_figheight(figure.get_figheight() + inches.height - 0.2)


def broken(words: str, inches: float, points: float = 7.5) -> str:
    """Break text into lines that are no wider than `inches`. A formula is never broken."""
    formulas = iter(re.findall(_FORMULA, words))
    lines = fill(re.sub(_FORMULA, "\0", words), max(6, int(120 * inches / points)))
    return re.sub("\0", lambda _: next(formulas), lines)


def band(mean: Any, std: Any, least: float, most: float) -> tuple[Any, Any]:
    """The ends of mean ± std. They stay under `most`, and above 0 unless `least` is negative."""
    return np.maximum(mean - std, -inf if least < 0 else 0), np.minimum(mean + std, most)


def bounded(y: Any) -> np.ndarray:
    """Leave out what a diverging run reaches but an axis cannot hold."""
    return np.where(np.abs(y) < 1e100, y, np.nan)


def scale_to_lines(ax: Axes) -> None:
    """Make the vertical axis logarithmic if the lines span orders of magnitude above zero."""
    y = np.concatenate([[], *(np.asarray(each.get_ydata(), float) for each in ax.lines)])
    if not (y < 0).any() and (y > 0).any() and np.nanmax(y) / 300 > y[y > 0].min():
        logarithmic(ax)


def logarithmic(ax: Axes) -> None:
    ax.set_yscale("log", nonpositive="mask")
    ax.yaxis.set_major_locator(LogLocator(numticks=6))
    ax.yaxis.set_major_formatter(_power_of_ten)
    # Minor ticks would take most of the time of drawing a panel.
    ax.yaxis.set_minor_locator(NullLocator())


def _power_of_ten(y: float, _: float) -> str:
    """A tick's label in plain text, which is typeset many times faster than a formula."""
    exponent = log10(y) if 0 < y < inf else 0.5
    if abs(exponent - round(exponent)) > 1e-9:
        return f"{y:g}"
    return "10" + str(round(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def text(raw: str, most: int = 60) -> str:
    """Shorten and escape text from a run folder, so that matplotlib does not read it as maths."""
    line = printable(raw)
    line = line if len(line) <= most else f"{line[: most - 1]}…"
    return line.replace("\\", "/").replace("$", r"\$").replace(FHAT, r"$\hat{\mathrm{f}}$")


def render(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """The figure as `png` or `pdf`. The same figure gives the same bytes."""
    file = io.BytesIO()
    with applied(room()), warnings.catch_warnings():
        # A class may be named in a script that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)  # One layout serves all formats.
        undated = {"CreationDate": None} if kind == "pdf" else None
        with _bare_fonts() if kind == "pdf" else nullcontext():
            figure.savefig(file, format=kind, dpi=dpi, metadata=undated)
    return file.getvalue()


@contextmanager
def _bare_fonts() -> Iterator[None]:
    """Embed fonts without their tables for typesetting, since a PDF's glyphs are already placed.

    Trimming those tables would take half the time of writing a PDF. matplotlib has no setting for
    this, so the default of fontTools is changed for the moment.
    """
    from fontTools.subset import Options  # The import is slow, and only a PDF needs it.

    usual = getattr(Options, "_drop_tables_default", [])
    Options._drop_tables_default = [*usual, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    try:
        yield
    finally:
        Options._drop_tables_default = usual
