"""Who pays for robustness: what each honest client gets from the model, and its say in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fedro_flwr.reporting.frame import groups
from fedro_flwr.reporting.labels import describe, label
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.table import Table
from fedro_flwr.store.reading import Run

_MOST_SHOWN = 12
_NOTE = (
    "Each entry is the {} on that client's test rows. After it comes the client's say in the "
    "aggregate, where 1 is an equal share. The most unusual honest clients come first, and the "
    "seed is the lowest."
)


def honest_clients(run: Run) -> pd.DataFrame:
    """By name, the most unusual first: how far its classes are from the other honest clients'
    (total variation, from 0 to 1), its examples, score and influence.
    """
    fields = {"size": "client_sizes", "influence": "client_influence", "score": "client_accuracy"}
    fields |= {"score": "client_rmse"} if run.measured("client_rmse") else {}
    names, honest = run.measured("clients") or [], run.settings["n"] - run.settings["f"]
    known = {column: run.measured(field) or np.nan for column, field in fields.items()}
    frame = pd.DataFrame(known | {"unusual": np.nan}, index=names, dtype=float)[:honest]
    if len(frame) and (stored := run.measured("class_counts")):
        counts = np.array(stored[:honest], float)
        own, rest = (x / x.sum(1, keepdims=True).clip(1) for x in (counts, counts.sum(0) - counts))
        frame = frame.assign(unusual=np.abs(own - rest).sum(axis=1) / 2)
    return frame.sort_values(["unusual", "size"], ascending=[False, True])


def by_column(grids: Sequence[Grid]) -> Iterator[tuple[dict[str, str], dict[str, pd.DataFrame]]]:
    """For each column of the tables, its settings, and each row's clients."""
    for grid in grids:
        for column, cells in groups(grid.cells, grid.columns):
            rows = {
                ", ".join(filter(None, map(label, row, row.values()))) or "result": clients
                for row, cell in groups(cells, grid.rows)
                if len(clients := honest_clients(cell.run.iloc[0]))
            }
            if rows:
                yield grid.fixed | column, rows


def tables(grids: Sequence[Grid]) -> Iterator[Table]:
    """Only for natural clients, whose names mean something. They are no part of table.csv."""
    natural = [grid for grid in grids if (grid.cells.partition == "natural").all()]
    for place, rows in by_column(natural):
        run, first = natural[0].cells.run.iloc[0], next(iter(rows.values()))
        scale, score = (1, "RMSE") if run.measured("client_rmse") else (100, "accuracy (%)")
        shown = first.index[:_MOST_SHOWN]
        text = pd.DataFrame({"client": shown, "rows": [f"{x:,.0f}" for x in first["size"][shown]]})
        for name, clients in rows.items():
            own = clients.reindex(shown)
            text[name] = [*map(_entry, scale * own.score, own.influence)]
        title = "Who pays" + (f" at {describe(place)}" if place else "")
        yield replace(
            Table.of_text(title, text),
            sheet=pd.DataFrame(),
            notes=[_NOTE.format(score)],
            standalone=True,
        )


def _entry(score: float, influence: float) -> str:
    shown = "–" if np.isnan(score) else f"{score:,.0f}" if score >= 99.95 else f"{score:#.3g}"
    return shown + ("" if np.isnan(influence) else f" ({influence:.2f})")
