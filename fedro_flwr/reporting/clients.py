"""Who pays for robustness: what each honest client gets from the model, and its influence on it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from fedro_flwr.reporting.frame import groups
from fedro_flwr.reporting.labels import describe, label
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.table import Table
from fedro_flwr.store.reading import Run

_MOST_SHOWN = 12
# For each score, its name and its scale in a table.
_SCORES = {
    "client_accuracy": ("accuracy (%)", 100),
    "client_auroc": ("AUROC", 1),
    "client_rmse": ("RMSE", 1),
}
_BASELINES = {"alone": "alone", "fedavg": "FedAvg"}
_NOTE = (
    "Each entry is the {} on that client's test rows. After it comes the client's influence on "
    "the model, where 1 is an equal share. The most unusual honest clients come first, and the "
    "seed is the lowest."
)
_ON_BASELINES = (
    "Alone, a client takes as many steps on its own rows. Under FedAvg all clients train together, "
    "with no attack and no defence. So the first step is what joining gives, and the second what "
    "the defence and any attack cost."
)

# The settings of a table's column, and the honest clients of each row in that column.
Column = tuple[dict[str, str], dict[str, pd.DataFrame]]


def honest_clients(run: Run) -> pd.DataFrame:
    """A row for each honest client, with its size, influence and scores, and those of baselines.

    `unusual` is the total variation between its classes and the other honest clients' classes.
    The most unusual client comes first.
    """
    fields = {"size": "client_sizes", "influence": "client_influence"} | {k: k for k in _SCORES}
    names, honest = run.measured("clients") or [], run.settings["n"] - run.settings["f"]
    known = {column: run.measured(field) or np.nan for column, field in fields.items()}
    for baseline, score in product(_BASELINES, _SCORES):
        by_name = (run.measured(baseline) or {}).get(score, {})
        known[f"{baseline} {score}"] = [*map(by_name.get, names)]
    frame = pd.DataFrame(known | {"unusual": np.nan}, index=names, dtype=float)[:honest]
    if len(frame) and (stored := run.measured("class_counts")):
        counts = np.array(stored[:honest], float)
        own, rest = (x / x.sum(1, keepdims=True).clip(1) for x in (counts, counts.sum(0) - counts))
        frame = frame.assign(unusual=np.abs(own - rest).sum(axis=1) / 2)
    return frame.sort_values(["unusual", "size"], ascending=[False, True])


def by_column(grid: Grid) -> Iterator[Column]:
    for place, cells in grid.by_column():
        yield (
            place,
            {
                ", ".join(filter(None, map(label, row, row.values()))) or "result": clients
                for row, cell in groups(cells, grid.rows)
                if len(clients := honest_clients(cell.run.iloc[0]))
            },
        )


def tables(grid: Grid) -> Iterator[Table]:
    """Only natural clients get tables, since their names mean something. table.csv omits them."""
    natural = grid.having(lambda run: run.settings["partition"] == "natural")
    for (place, rows), score in product(by_column(natural), _SCORES):
        if any(clients[score].notna().any() for clients in rows.values()):
            yield _table(place, rows, score)


def _table(place: dict[str, str], rows: dict[str, pd.DataFrame], score: str) -> Table:
    (words, scale), first = _SCORES[score], next(iter(rows.values()))[:_MOST_SHOWN]
    text = pd.DataFrame({"client": first.index, "rows": [f"{x:,.0f}" for x in first["size"]]})
    before: pd.DataFrame | None = None
    for name, clients in rows.items():
        own = clients.reindex(first.index)
        baselines = own[[f"{each} {score}" for each in _BASELINES]]
        # Rows that differ in how the clients train have baselines of their own.
        if baselines.notna().any(axis=None) and (before is None or _differ(baselines, before)):
            for heading, column in zip(_BASELINES.values(), baselines, strict=True):
                heading += "" if before is None else f" ({name})"
                text[heading] = [*map(_entry, scale * own[column])]
            before = baselines
        text[name] = [*map(_entry, scale * own[score], own.influence)]
    title = "Who pays" + (", by AUROC," if score == "client_auroc" else "")
    title = f"{title} at {describe(place)}" if place else title.rstrip(",")
    notes = [_NOTE.format(words), *([] if before is None else [_ON_BASELINES])]
    return replace(Table.of_text(title, text), sheet=pd.DataFrame(), notes=notes, standalone=True)


def _differ(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    return bool(((a - b).abs() > 1e-4 * a.abs()).any(axis=None))


def _entry(score: float, influence: float = np.nan) -> str:
    shown = "–" if np.isnan(score) else f"{score:,.0f}" if score >= 99.95 else f"{score:#.3g}"
    return shown + ("" if np.isnan(influence) else f" ({influence:.2f})")
