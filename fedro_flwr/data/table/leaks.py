"""Columns that would give the answer away: ids, a subject's other rows, and the label's copies."""

import re

import numpy as np
import pandas as pd

from fedro_flwr.data.columns.column import FEW, Column
from fedro_flwr.data.columns.reading import Answer, Reading

_NUMBERED = "(id|nr|no|nbr|num|number|code|key|name)"
_SUBJECT = re.compile(
    f"(patient|subject|person|participant|case|record|customer|user){_NUMBERED}?"
    f"|(pat|pt|subj){_NUMBERED}|id|pid|mrn"
)
_ID = re.compile(r"(?i:(^|[^a-z])(id|uuid|mrn))$|[a-z]I[Dd]$")
_MANY = 30  # A column of diagnoses in a small table has fewer different values than this.
_YEARS = 1500, 2100
_ALIKE, _SAME = 0.5, 0.1  # Shares of the label's variance that may be left within subjects.


def is_named_as_an_id(name: str) -> bool:
    return bool(_ID.search(name)) or is_named_as_a_subject(name)


def is_named_as_a_subject(name: str) -> bool:
    return bool(_SUBJECT.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def counts_the_rows(column: Column, reading: Reading) -> bool:
    """Tell whether whole numbers change by one from row to row. If they rise by more, ask."""
    if column.kind != "number" or len(column.values) <= FEW or (column.values % 1 != 0).any():
        return False
    steps, name = column.values.diff().iloc[1:], column.values.name
    if not column.values.is_unique or column.values.between(*_YEARS).all():
        return False
    if (steps.abs() == 1).mean() > 0.9:
        return True
    if (steps > 0).all():
        reading.ask(
            f"column {name!r} rises from row to row, as an id does",
            Answer("If it is one", "drop", [name]),
            Answer("If it is a measurement", "keep", [name]),
        )
    return False


def check_copy(column: Column, label: Column, reading: Reading) -> None:
    known = column.values.notna().to_numpy()
    own, y = column.values[known], label.values[known]
    if len(own) < 2 * FEW or (classes := y.nunique()) < 2:
        return
    if classes > 2 * FEW:
        are_numbers = "category" not in (column.kind, label.kind) and own.min() < own.max()
        is_copy = are_numbers and abs(own.corr(y)) > 0.9999
    elif is_copy := own.nunique() == classes:
        pairs = np.zeros((classes, classes))
        np.add.at(pairs, (pd.factorize(own)[0], pd.factorize(y)[0]), 1)
        is_copy = all((pairs.max(k) >= 0.97 * pairs.sum(k)).all() for k in (0, 1))
    if is_copy:
        reading.ask(
            f"column {own.name!r} says the same as the label {y.name!r}",
            Answer("If it is not known before the label is", "drop", [own.name]),
            Answer("If it is", "keep", [own.name]),
        )


def may_name_subjects(values: pd.Series) -> bool:
    """Tell whether many values each have a few rows. Under an id's name, some repeats suffice."""
    rows, distinct = values.count(), values.nunique()
    most = rows - FEW if is_named_as_an_id(str(values.name)) else rows / 1.5
    return bool(FEW < distinct <= most)


def check_subjects(columns: dict[str, Column], label: Column, reading: Reading) -> None:
    y = label.values.cat.codes if label.kind == "category" else label.values
    for name in columns:
        is_settled = reading.lists("keep", name) or reading.lists("categories", name)
        if not is_settled and _names_subjects(name, columns, y):
            reading.ask(
                f"rows with the same {name!r} have much the same label, as one subject's do",
                Answer("To test on subjects that training has not seen", "group", name),
                Answer("If they are independent", "keep", [name]),
            )
            return


def _names_subjects(name: str, columns: dict[str, Column], y: pd.Series) -> bool:
    """Tell whether rows that share a value have alike labels, and are few or agree elsewhere."""
    kind, values, _ = columns[name]
    if kind == "date" or (kind == "number" and (values % 1 > 0).any()):
        return False
    if not may_name_subjects(values):
        return False
    rows = y.groupby(values, observed=True)
    within = (y - rows.transform("mean")).pow(2).sum() / (values.count() - rows.ngroups)
    if within >= _ALIKE * y.var():
        return False
    # Neighbouring measurements, such as ages, have similar labels. Neighbouring ids do not.
    if kind == "number" and (means := rows.mean()).diff().pow(2).mean() < means.var():
        return False
    beside = (each.values[values.notna()] for each in columns.values())
    others = (each for each in beside if 1 < each.nunique() < rows.ngroups)
    fixed = (each.groupby(values, observed=True).nunique().max() == 1 for each in others)
    are_few = _MANY < rows.ngroups > values.count() / FEW and within < _SAME * y.var()
    return is_named_as_an_id(name) or are_few or any(fixed)
