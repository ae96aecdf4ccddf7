"""The one way that figures are made: a panel for each item, over as many pages as it takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import wrap
from typing import Any, NamedTuple, TypeVar

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from fedro_flwr.reporting import style
from fedro_flwr.reporting.frame import Keys
from fedro_flwr.reporting.labels import label
from fedro_flwr.reporting.names import displayed
from fedro_flwr.store.reading import Run

Item = TypeVar("Item")
Title = Mapping[str, str] | str  # A panel's settings, or the text of its title.


class Chart(NamedTuple):
    name: str  # The name of the figure's files.
    caption: str
    figure: Figure


def facets(
    name: str,
    caption: str,
    panels: Sequence[tuple[Title, Item]],
    draw: Callable[[Axes, Item], object],
    x: str,
    y: str,
    *,
    most_across: int = 4,
    height: float | None = None,
    legend: Sequence[str] = (),
    colours: str = "",
    **sharing: bool,
) -> Iterator[Chart]:
    """`legend` orders the labels of lines, and `colours` names the scale of coloured tiles."""
    if narrow := style.is_narrow():
        most_across = min(most_across, 1 if len(panels) <= 2 or colours else 2)
    # A figure must fit on a page, together with its caption.
    per_page = most_across * (min(4, max(1, int(7.6 / height))) if height else 4)
    for page, start in enumerate(range(0, len(panels), per_page), 1):
        titles, items = zip(*panels[start : start + per_page], strict=True)
        across = min(most_across, 2 if len(items) == 4 else 3 if len(items) <= 9 else 4)
        tall = height or (2.3 if len(items) <= across else 1.9)
        if narrow and not colours:
            tall = 1.3 if across > 1 else 1.7
        figure, axes = style.panels(len(items), across, tall, **sharing)
        across = grid.ncols if (grid := axes[0].get_gridspec()) else 1
        words = [[title] if isinstance(title, str) else naming(title) for title in titles]
        inches = (figure.get_figwidth() - 0.6) / across
        crowded = max(len(", ".join(each)) for each in words) > 13 * inches
        lines = [[style.broken(x, inches) for x in each] if crowded else each for each in words]
        for k, (ax, item) in enumerate(zip(axes, items, strict=True)):
            lowest = k + across >= len(axes)
            ax.set_xlabel(style.text(x) if lowest else "")
            ax.set_ylabel(_upright(y, tall) if k % across == 0 else "")
            ax.tick_params(labelbottom=lowest or not sharing.get("sharex"))
            ax.set_title(("\n" if crowded else ", ").join(lines[k]))
            if crowded:
                ax.title.set_fontsize(7.5)
            draw(ax, item)
        figure.set_figheight(figure.get_figheight() + sum(map(_overhang, axes[::across])))
        if colours:
            side, tiles = "bottom" if narrow else "right", axes[0].collections[0]
            bar = figure.colorbar(tiles, ax=axes, location=side, aspect=30, pad=0.02)
            bar.set_label(_upright(colours, inches - 0.5 if narrow else tall))
            figure.set_figheight(figure.get_figheight() + 0.4 * narrow)
            bar.ax.spines[:].set_visible(False)
        style.legend(figure, legend)
        yield Chart(name + (f"-page{page}" if page > 1 else ""), caption, figure)


def _overhang(ax: Axes) -> float:
    """The inches that slanted names and further lines of a title would take from a panel."""
    slanted = [len(name.get_text()) for name in ax.get_xticklabels() if name.get_rotation()]
    return 0.04 * max(slanted, default=0) + 0.12 * ax.get_title().count("\n")


def _upright(words: str, inches: float) -> str:
    """Break a vertical label into lines that are no longer than a panel is tall."""
    return "\n".join(map(style.text, wrap(words[:80], int(13 * inches))))


def measuring(key: str) -> Callable[[Run], bool]:
    """A test of whether a run has measured `key` in any round."""
    return lambda run: any(row.get(key) is not None for row in run.rounds)


def naming(settings: Mapping[str, str]) -> list[str]:
    return [
        style.text(displayed(label(key, value)), 36) for key, value in settings.items() if value
    ]


def ticks(axis: Axis, values: Sequence[Keys], spelt: Callable[[str], str] = displayed) -> None:
    """One tick for each row or column of a table. Names under a panel are slanted to fit."""
    names = [style.text(", ".join(map(spelt, filter(None, each))), 36) for each in values]
    slanted = isinstance(axis, XAxis) and max(map(len, names)) > 4
    look: dict[str, Any] = {
        "rotation": 55 if style.is_narrow() else 40,
        "ha": "right",
        "rotation_mode": "anchor",
    }
    axis.set_ticks(range(len(names)), names, **(look if slanted else {}))
