"""Each site's share and metrics over the rounds, as the paths of small SVG charts.

The browser lays them out, so they stay legible on a phone, and a server needs no matplotlib.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedro_flwr._util.words import printable
from fedro_flwr.reporting.deployment.history import History, stretch_of
from fedro_flwr.server.metrics import is_number

MOST_KEYS, MOST_LINES = 6, 30
LATELY = 5  # The number of a site's last values that decide whether it is the worst.
_LOWER_IS_BETTER = re.compile("loss|err|mse|mae|perplexity", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile("acc|auc|roc|f1|r2|recall|precision|dice|iou", re.IGNORECASE)


class Chart(NamedTuple):
    title: str
    note: str
    low: float
    high: float
    paths: list[tuple[str, str]]  # Each path's CSS class and outline, in a square of side 1000.


def shares(history: History, stretches: range) -> pd.DataFrame:
    """Each site's mean `share` and `fedavg_share` by stretch, and its `least` and `most` share."""
    rows = history.training
    values = rows[["share", "fedavg_share"]]
    values = values.mask((rows.status != "used").to_numpy()[:, None] & values.any().to_numpy(), 0.0)
    groups = values.groupby([rows.name, stretch_of(rows["round"], stretches)])
    table = groups.mean().assign(least=groups.share.min(), most=groups.share.max())
    return table.dropna(subset="share") if rows.share.any() else table[:0]


def farthest_first(table: pd.DataFrame, first: list[str]) -> list[str]:
    """The sites in a table of `shares`: those given, and then by their distance from FedAvg's."""
    gap = (table.share - table.fedavg_share).abs() / (table.share + table.fedavg_share)
    sites = gap.groupby("name").mean().sort_values(ascending=False, kind="stable").index
    return [site for site in dict.fromkeys([*first, *sites]) if site in sites]


def share_chart(site: str, table: pd.DataFrame, stretches: range) -> Chart:
    """The chart of one site's part of a table of `shares`."""
    high = table.max().max() or 1.0
    y = table / high
    edge = pd.concat([y.most, y.least[::-1]])
    lines = {"band": edge[: len(edge) * (stretches.step > 1)], "fedavg": y.fedavg_share}
    paths = [(name, _path(line, stretches)) for name, line in (lines | {"share": y.share}).items()]
    return Chart(site, "", 0, high, paths)


def metric_charts(rows: pd.DataFrame, stretches: range) -> Iterator[Chart]:
    for key, table in _by_key(rows).items():
        word, marked = worst(key, table)
        shown = table[[*table.columns.drop(marked)[:MOST_LINES], marked]]
        y = shown.groupby(stretch_of(shown.index.to_series(), stretches)).mean()
        low, high, note = y.min().min(), y.max().max(), f"{word}: {marked}"
        if 0 < low < high / 300:
            y, key = np.log(y), f"{key} (log scale)"
        y -= y.min().min()
        y = y / y.max().max() if high > low else y + 0.5
        paths = [("marked" if x == marked else "other", _path(y[x], stretches)) for x in y]
        yield Chart(key, note, low, high, paths)


def undone_marks(history: History, stretches: range) -> dict[str, list[int]]:
    """The stretches in which the sites' check undid a round, and those where a rollback began."""
    rounds = {"check": [*history.undone], "rollback": [x.round + 1 for x in history.rollbacks]}
    last = stretches.stop - 1  # The rounds after a rollback may not have been played again yet.
    inside = {k: [min(t, last) for t in v if t >= stretches.start] for k, v in rounds.items()}
    return {k: sorted({*stretch_of(pd.Series(v, dtype=int), stretches)}) for k, v in inside.items()}


def across(t: int, stretches: range) -> int:
    """The horizontal place of a stretch in a chart."""
    return round(1000 * (t - stretches.start) / max(stretches[-1] - stretches.start, 1))


def _path(line: pd.Series, stretches: range) -> str:
    """A line through heights from 0 to 1. Its end has no length, so a lone point shows as a dot."""
    points = (f"{across(t, stretches)},{1000 * (1 - y):.0f}" for t, y in line.dropna().items())
    return f"M{outline}h0" if (outline := " ".join(points)) else ""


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
