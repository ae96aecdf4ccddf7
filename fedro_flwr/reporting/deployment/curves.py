"""What each site has reported, over the rounds."""

import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from fedro_flwr._util.words import printable
from fedro_flwr.reporting import style
from fedro_flwr.reporting.deployment.history import History
from fedro_flwr.reporting.documents import Picture
from fedro_flwr.server.metrics import is_number

MOST_KEYS, MOST_LINES = 6, 30
LATELY = 5  # The number of a site's last values that decide whether it is the worst.
_LOWER_IS_BETTER = re.compile("loss|err|mse|mae|perplexity", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile("acc|auc|roc|f1|r2|recall|precision|dice|iou", re.IGNORECASE)


def pictures(history: History) -> Iterator[Picture]:
    for activity, rows in (("training", history.training), ("evaluation", history.evaluation)):
        if tables := _by_key(rows):
            with style.applied():
                figure, axes = style.panels(len(tables), 3, 2.2)
                for ax, (key, table) in zip(axes, tables.items(), strict=True):
                    _draw(ax, key, table)
            caption = (
                f"Each site's {activity} metrics, by its own word. The worst in its last {LATELY} "
                "rounds is marked, or the farthest out if the name does not say what is better."
            )
            yield Picture(activity, caption, style.render(figure, "png"))


def worst(key: str, table: pd.DataFrame) -> tuple[str, str]:
    """The site to mark, after the word for that site: "worst" or "farthest"."""
    lately = table.apply(lambda column: column.dropna().tail(LATELY).median())
    if _LOWER_IS_BETTER.search(key):
        return "worst", lately.idxmax()
    if _HIGHER_IS_BETTER.search(key):
        return "worst", lately.idxmin()
    return "farthest", (lately - lately.median()).abs().idxmax()


def _by_key(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A table of rounds against sites for each of the metrics that the most sites report."""
    values = [
        (printable(key), t, site, float(value))
        for t, site, metrics in zip(rows["round"], rows.name, rows.metrics, strict=True)
        for key, value in metrics.items()
        if is_number(value) and abs(value) < 1e100
    ]
    frame = pd.DataFrame(values, columns=["key", "round", "site", "value"])
    keys = Counter(frame.drop_duplicates(["key", "site"]).key).most_common(MOST_KEYS)
    return {key: frame[frame.key == key].pivot_table("value", "round", "site") for key, _ in keys}


def _draw(ax: Axes, key: str, table: pd.DataFrame) -> None:
    word, marked = worst(key, table)
    for site in [*table.columns.drop(marked)[:MOST_LINES], marked]:
        line, is_marked = table[site].dropna(), site == marked
        ax.plot(
            line.index,
            line,
            color=style.COLOURS[1 if is_marked else 6],
            label=style.text(f"{word}: {site}", 28) if is_marked else None,
            linewidth=1.8 if is_marked else 0.8,
            marker="." if len(line) < 3 else None,
        )
    style.scale_to_lines(ax)
    ax.set(title=style.text(key, 30), xlabel="round")
    ax.legend()
