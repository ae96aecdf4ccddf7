"""The columns of the label, the client and the subject, where mistakes cost the most."""

import numpy as np
import pandas as pd

from fedro_flwr._util.words import count, show
from fedro_flwr.data import outliers
from fedro_flwr.data.columns.column import FEW, Column, as_text, read_column
from fedro_flwr.data.columns.names import read_names
from fedro_flwr.data.columns.reading import Answer, Reading, cell_at, plain
from fedro_flwr.data.records import FEW_VALUES
from fedro_flwr.data.table import leaks
from fedro_flwr.data.table.cells import TOTAL

_SURELY_CLASSES = 10  # Whole numbers with at most this many different values are classes.
_USUAL_ROWS = 10  # A client of one row is suspect if the median client has this many rows.


def read_clients(cells: pd.Series, reading: Reading) -> pd.Series:
    """Read the clients, and ask about any gap: `NA` may be a place, and a blank may mean ditto."""
    clients, text = read_names(cells, reading), as_text(cells)
    keep = Answer("If that is a client", "keep", [text.name])
    if not reading.lists("keep", text.name):
        totals = [name for name in clients.cat.categories if TOTAL.fullmatch(plain(name))]
        clients = clients.mask(clients.isin(totals))
        sizes = clients.value_counts()
        if (lone := clients.isin(sizes.index[sizes == 1])).any() and sizes.median() >= _USUAL_ROWS:
            slip = Answer("If it is a slip, and that row can go", "missing", [*text[lone]])
            reading.ask(f"{cell_at(text, lone)} is the only row of that client", slip, keep)
    declared = reading.missing(text.name)
    if gaps := [gap for gap in text[clients.isna()].unique() if plain(gap) not in declared]:
        answers = Answer("To leave such rows out", "missing", gaps), *([keep] if any(gaps) else [])
        reading.ask(f"{cell_at(text, text.isin(gaps))} names no client", *answers)
    return clients


def check_label(label: Column, reading: Reading) -> None:
    cells, name = label.values, label.values.name
    if label.kind != "number":
        return
    values = cells.to_numpy()
    odd = np.isin(values, outliers.codes(values))
    odd[~odd] = outliers.wild(values[~odd], *outliers.fences(values[~odd]))
    if odd.any() and not reading.lists("keep", name):
        gaps = [f"{name}:{show(x)}" for x in np.unique(values[odd]).tolist()]
        answers = [Answer("To leave such rows out", "missing", gaps)] if len(gaps) <= 50 else []
        reading.ask(
            f"{cell_at(cells, odd)} is far from the other labels ({count(odd.sum(), 'cell')})",
            *answers,
            Answer("If it is right", "keep", [name]),
        )
    distinct = len(np.unique(values[~odd]))
    may_be_classes = _SURELY_CLASSES < distinct <= FEW_VALUES and (values % 1 == 0).all()
    if may_be_classes and not reading.options.task:
        reading.ask(
            f"the label {name!r} has {distinct} different whole numbers",
            Answer("If they are counts or scores", "task", "regression"),
            Answer("If they are classes", "task", "classification"),
        )


def named_subject(frame: pd.DataFrame, reading: Reading) -> str | None:
    """Find a column with a name such as `patient_id` in which some values are repeated."""
    named = (k for k in frame if leaks.is_named_as_a_subject(k) and not reading.lists("keep", k))
    ids = [read_column(frame[name], reading, "category").values for name in named]
    repeated = {str(each.name): n for each in ids if FEW < (n := each.nunique()) < each.count()}
    return min(repeated, key=repeated.__getitem__, default=None)


def check_apart(groups: pd.Series, test: np.ndarray, reading: Reading) -> None:
    shared = test & groups.isin(groups[~test].dropna().unique())
    if shared.any() and not reading.lists("keep", groups.name):
        reading.ask(
            f"{cell_at(groups, shared)} occurs in the training rows too",
            Answer("If you mean to test on known subjects", "keep", [groups.name]),
        )
