"""`data=table`: a file or a DataFrame, with a row for each example."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fedro_flwr._util.words import count, listed
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.tasks.data import features, limits
from fedro_flwr.tasks.data.columns import Column, as_text, decimal_mark, one_spelling, read_column
from fedro_flwr.tasks.data.options import TableOptions
from fedro_flwr.tasks.data.records import Records, assemble
from fedro_flwr.tasks.data.sheet import numbered, plain, read_sheet


def read_table(source: Path | pd.DataFrame, options: TableOptions) -> Records:
    frame, separator = _cells(source, options)
    test: float | np.ndarray
    if isinstance(options.test, str):
        frame, test = _with_test_rows(frame, _cells(Path(options.test), options)[0])
    else:
        test = options.test
    label_name, client_name = (
        name and _find(frame, name) for name in (options.label, options.client)
    )
    if label_name == client_name:
        raise UsageError(f"data.label and data.client are both {label_name!r}")
    dropped = {_find(frame, name): "as asked" for name in options.drop}
    used = [name for name in frame if name not in (label_name, client_name, *dropped)]
    decimal = options.decimal or decimal_mark(frame[[label_name, *used]], separator)

    label = read_column(frame[label_name], decimal)
    labelled = label.values.notna().to_numpy()
    if not labelled.any():
        raise UsageError(f"no row has a value for the label {label_name!r}")
    gaps = as_text(frame[label_name][~labelled]).value_counts(sort=False).items()
    lost = [f"Left out {count(rows, 'row')} whose label is {gap!r}." for gap, rows in gaps]
    frame, label = frame[labelled], Column(label.kind, label.values[labelled])
    if not isinstance(test, float) and not (test := test[labelled]).any():
        raise UsageError(f"data.test has no row with a value for the label {label_name!r}")
    spelt = partial(one_spelling, match_case=options.match_case)
    columns = {name: read_column(frame[name], decimal) for name in used}
    records = assemble(
        spelt(label),
        spelt(Column("category", as_text(frame[client_name]))).values if client_name else None,
        partial(_inputs, columns, dropped, spelt),
        options.task,
        test,
    )
    return records._replace(notes=(*records.notes, *lost))


def _cells(source: Path | pd.DataFrame, options: TableOptions) -> tuple[pd.DataFrame, str]:
    """With tidy names. A column that has none is a spreadsheet's margin, or a saved index."""
    if isinstance(source, Path):
        frame, separator = read_sheet(source, options)
    else:
        frame, separator = numbered(source), ""
    names = [" ".join(str(name).split()) for name in frame]
    for name, times in Counter(map(plain, filter(None, names))).items():
        if times > 1:
            raise UsageError(f"{times} columns are named {name!r}; rename all but one")
    for k in (k for k, name in enumerate(names) if not name):
        cells = as_text(frame.iloc[:, k])
        if (cells != "").any() and (k or not cells.is_unique):
            raise UsageError(f"column {k + 1} holds values but has no name; give it one")
    return frame.set_axis(names, axis=1).drop(columns="", errors="ignore"), separator


def _find(frame: pd.DataFrame, name: str) -> str:
    if (found := {plain(each): each for each in frame}.get(plain(name))) is None:
        raise unknown("column", name, frame.columns[:200])
    return str(found)


def _with_test_rows(train: pd.DataFrame, test: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    if odd := sorted({*map(plain, train)} ^ {*map(plain, test)}):
        raise UsageError(f"data.root and data.test must have the same columns: see {listed(odd)}")
    test = test.rename(columns=partial(_find, train)).rename(index="{} of data.test".format)
    both = pd.concat([train, test]).rename_axis(train.index.name)
    return both, np.arange(len(both)) >= len(train)


def _inputs(
    columns: dict[str, Column],
    dropped: dict[str, str],
    spelt: Callable[[Column], Column],
    train: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """The numbers and dates, then their gaps, then the categories."""
    reasons = {name: features.why_useless(column, train) for name, column in columns.items()}
    dropped = dropped | {name: why for name, why in reasons.items() if why}
    if not (used := {name: column for name, column in columns.items() if name not in dropped}):
        raise UsageError(f"no column is left to learn from. Dropped: {_explained(dropped)}")
    numbers = [each.values for each in used.values() if each.kind != "category"]
    texts = [spelt(each) for each in used.values() if each.kind == "category"]
    width = sum(min(each.values.nunique() + 1, features.MOST_CATEGORIES) for each in texts)
    limits.check_cells(len(train), width + 2 * len(numbers), limits.MOST_INPUTS)

    blocks = [features.standardised(np.column_stack(numbers), train)] if numbers else []
    x = np.hstack([*blocks, *(features.one_hot(each, train) for each in texts)], dtype=np.float32)
    kinds = {"number": "Numbers", "date": "Dates", "category": "Categories"}
    notes = [
        f"{heading}: {listed(names, 20)}."
        for kind, heading in kinds.items()
        if (names := [name for name, column in used.items() if column.kind == kind])
    ]
    if dropped:
        notes.append(f"Dropped: {_explained(dropped)}.")
    return x, [*notes, *map(_counter_warning, filter(_counts_rows, numbers))]


def _explained(dropped: dict[str, str]) -> str:
    return listed([f"{name} ({why})" for name, why in dropped.items()], 20) or "none"


def _counts_rows(values: pd.Series) -> bool:
    return bool(len(values) > 10 and (values.diff() == 1).mean() > 0.9)


def _counter_warning(values: pd.Series) -> str:
    return f"warning: {values.name!r} counts the rows, and may give answers away; see data.drop"
