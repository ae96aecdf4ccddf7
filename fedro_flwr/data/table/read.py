"""A table from its cells to its records: which rows count, and what each column is for."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fedro_flwr._util.words import count, listed
from fedro_flwr.data.columns.column import Column, as_text, decimal_mark, read_column
from fedro_flwr.data.columns.names import one_spelling, read_names
from fedro_flwr.data.columns.reading import Reading, plain
from fedro_flwr.data.features import MOST_CATEGORIES
from fedro_flwr.data.options import TableOptions
from fedro_flwr.data.preparation import Records
from fedro_flwr.data.records import assemble
from fedro_flwr.data.table import leaks, roles
from fedro_flwr.data.table.cells import find, read_cells, without_totals
from fedro_flwr.data.table.inputs import TableInputs
from fedro_flwr.errors import UsageError


def read_table(
    source: Path | pd.DataFrame, options: TableOptions, test_rows: pd.DataFrame | None = None
) -> Records:
    reading = Reading(options)
    second = Path(options.test) if isinstance(options.test, str) else test_rows
    frame, test = _rows([source] if second is None else [source, second], reading)
    label_name, client_name, group_name = (
        name and find(frame, name) for name in (options.label, options.client, options.group)
    )
    if label_name in (client_name, group_name):
        other = "client" if label_name == client_name else "group"
        raise UsageError(f"data.label and data.{other} are both {label_name!r}")
    for name in (*options.keep, *options.categories, *options.merge):
        find(frame, name)
    dropped = {find(frame, name): "as asked" for name in options.drop}

    label = _read(frame[label_name], reading)
    if label.values.isna().all():
        reading.settle()
        raise UsageError(f"no row has a value for the label {label_name!r}")
    complete = _without_gaps(frame[label_name], label.values, "label", reading)
    client = roles.read_clients(frame[client_name][complete], reading) if client_name else None
    if client is not None:
        complete[complete] = _without_gaps(frame[client_name][complete], client, "client", reading)
    frame, label = frame[complete], label._replace(values=label.values[complete])
    roles.check_label(label, reading)

    others = [name for name in frame if name not in (label_name, client_name)]
    group_name = group_name or roles.named_subject(frame[others], reading)
    groups = read_names(frame[group_name], reading) if group_name else None
    dropped |= {group_name: "keeps its rows on one side of the split"} if group_name else {}
    columns = {name: _read(frame[name], reading) for name in others if name not in dropped}
    dropped |= _leaks(columns, label, reading)
    test = test if isinstance(test, float) else test[complete]
    if groups is None and isinstance(test, float):
        unused = _read_dropped(frame[others], columns, reading)
        leaks.check_subjects(unused | columns, label, reading)
    if groups is not None and isinstance(test, np.ndarray):
        roles.check_apart(groups, test, reading)
    reading.settle()

    inputs = partial(_inputs, columns, dropped, reading, frame.shape[1])
    client = None if client is None else client.dropna()
    is_text = isinstance(source, pd.DataFrame) and isinstance(frame[label_name].iloc[0], str)
    records = assemble(label, client, inputs, options.task, test, groups, is_text=is_text)
    return records._replace(notes=(*records.notes, *reading.notes))


def _rows(
    sources: list[Path | pd.DataFrame], reading: Reading
) -> tuple[pd.DataFrame, np.ndarray | float]:
    """Return all the rows, and the share to test on or the mask of the rows from `data.test`."""
    options = reading.options
    frames = [read_cells(each, [options.label], reading) for each in sources]
    used = [name for name in frames[0] if not reading.lists("drop", name)]
    reading.decimal = decimal_mark(frames[0][used], reading)
    train, *tests = (without_totals(frame, reading) for frame in frames)
    if not tests:
        return train, float(options.test)
    differing = {*map(plain, train)} ^ {*map(plain, tests[0])}
    if odd := sorted(differing - {*map(plain, options.drop)}):
        raise UsageError(f"data.root and data.test must have the same columns: see {listed(odd)}")
    spelt = {plain(name): name for name in train}
    test = tests[0].rename("{} of data.test".format, axis=0)
    test = test.rename(lambda name: spelt.get(plain(name), name), axis=1)
    both = pd.concat([train, test]).rename_axis(train.index.name)
    return both, np.arange(len(both)) >= len(train)


def _read(cells: pd.Series, reading: Reading) -> Column:
    name = str(cells.name)
    is_input = plain(name) != plain(reading.options.label)
    is_id = is_input and leaks.is_named_as_an_id(name) and not reading.lists("keep", name)
    holds_codes = is_id or reading.lists("categories", name)
    column = read_column(cells, reading, "category" if holds_codes else None)
    if column.kind != "category" or _mostly_differ(column.values):
        return column
    return column._replace(values=one_spelling(column.values, reading))


def _without_gaps(cells: pd.Series, values: pd.Series, role: str, reading: Reading) -> np.ndarray:
    """Return the mask of the rows that have a value, and note how many rows do not."""
    for gap, rows in as_text(cells[values.isna()]).value_counts(sort=False).items():
        reading.notes.append(f"Left out {count(rows, 'row')} whose {role} is {gap!r}.")
    return np.array(values.notna())


def _read_dropped(
    frame: pd.DataFrame, read: Collection[str], reading: Reading
) -> dict[str, Column]:
    """Read the dropped columns that may still name subjects. Their cells raise no question."""
    texts = (as_text(frame[name]) for name in frame if name not in read)
    quiet = Reading(reading.options, decimal=reading.decimal)
    return {
        str(text.name): read_column(text.astype(object), quiet)
        for text in filter(leaks.may_name_subjects, texts)
    }


def _leaks(columns: dict[str, Column], label: Column, reading: Reading) -> dict[str, str]:
    """Return the columns that are ids or row numbers, each with the reason for dropping it."""
    found = {}
    for name in [name for name in columns if not reading.lists("keep", name)]:
        if leaks.is_named_as_an_id(name) and columns[name].values.nunique() > len(label.values) / 2:
            found[name] = "an id"
        elif leaks.counts_the_rows(columns[name], reading):
            found[name] = "counts the rows"
        else:
            leaks.check_copy(columns[name], label, reading)
    return found


def _inputs(
    columns: dict[str, Column],
    dropped: dict[str, str],
    reading: Reading,
    width: int,
    train: np.ndarray,
) -> tuple[np.ndarray, TableInputs, list[str]]:
    reasons = {name: _why_useless(column, train) for name, column in columns.items()}
    dropped = dropped | {name: why for name, why in reasons.items() if why and name not in dropped}
    why = listed([f"{name} ({why})" for name, why in dropped.items()], 20, longest=120)
    if not (used := {name: column for name, column in columns.items() if name not in dropped}):
        raise UsageError(f"no column is left to learn from. Dropped: {why or 'none'}")
    inputs = TableInputs.fit(used, train, reading, width)
    kinds = {"number": "Numbers", "date": "Dates", "category": "Categories"}
    notes = [
        f"{heading}: {listed(names, 20)}."
        for kind, heading in kinds.items()
        if (names := [name for name, column in used.items() if column.kind == kind])
    ]
    notes += [f"Dropped: {why}."] if dropped else []
    for each in inputs.categories:
        if (values := used[each.name].values[train].nunique()) > MOST_CATEGORIES:
            notes.append(
                f"Of {values:,} values of {each.name!r}, kept the {MOST_CATEGORIES} commonest."
            )
    return inputs.of(used, notes), inputs, notes


def _why_useless(column: Column, train: np.ndarray) -> str | None:
    values = column.values[train]
    if values.isna().all():
        return "empty"
    if values.nunique(dropna=False) == 1:
        return "constant"
    if column.kind == "category" and _mostly_differ(values):
        return "text that differs in most rows"
    return None


def _mostly_differ(text: pd.Series) -> bool:
    return bool(text.nunique(dropna=False) > max(20, len(text) / 2))
