"""A user's rows, ready to train on: what to learn, whose they are, and which are for tests."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fedro_flwr._util.draws import generator
from fedro_flwr._util.words import count, listed, show
from fedro_flwr.data.columns.column import Column
from fedro_flwr.data.columns.names import in_order
from fedro_flwr.data.columns.reading import cell_at
from fedro_flwr.data.label import Label
from fedro_flwr.data.preparation import Inputs, Records
from fedro_flwr.errors import UsageError

MOST_CLASSES = 10_000
FEW_VALUES = 20  # Whole numbers with at most this many different values may be classes.


def assemble(
    label: Column,
    client: pd.Series | None,
    fit: Callable[[np.ndarray], tuple[np.ndarray, Inputs, list[str]]],
    task: str | None,
    test: float | np.ndarray,
    groups: pd.Series | None = None,
    *,
    is_text: bool,
) -> Records:
    """Split the rows, fit their inputs, and describe the result. `label` and `client` have no gaps.

    `test` is a mask, or the share of each client's rows to set aside. `fit` takes the mask of the
    training rows, and returns all rows' inputs. If the label `is_text`, its classes stay text.
    An ordered category gives the classes as they are.
    """
    owners, clients = (np.zeros(len(label.values), int), ()) if client is None else in_order(client)
    y, classes = _targets(label, task)
    if isinstance(test, float):
        first, members = _members(groups, len(y))
        test = _split(y[first], owners[first], test)[members]
    elif not test.any():
        raise UsageError(f"data.test has no row with a value for the label {label.values.name!r}")
    elif classes and len(unseen := np.setdiff1d(y[test], y[~test])):
        names = listed([repr(classes[k]) for k in unseen])
        raise UsageError(f"data.test has labels that the training rows lack: {names}")
    if not test.any() or test.all():
        raise UsageError(f"{count(len(y), 'row')} are too few to leave some for testing")
    if len(np.unique(y[~test])) < 2:
        raise UsageError(f"the label {label.values.name!r} has only one value, so nothing to learn")
    sizes = np.bincount(owners[~test], minlength=len(clients))
    if clients and not sizes.all():
        raise UsageError(f"the client {clients[sizes.argmin()]!r} has only rows for testing")

    x, inputs, notes = fit(~test)
    if classes:
        meaning = Label(classes) if is_text else Label.of_classes(classes)
    else:
        meaning = Label((), float(y[~test].mean()), float(y[~test].std()), label.kind == "date")
        y = ((y - meaning.mean) / meaning.unit).astype(np.float32)
    name, rows = repr(label.values.name), count(len(y), "row")
    notes = [
        f"Read {rows}: {len(y) - test.sum():,} to train on, and {test.sum():,} to test on.",
        *notes,
        f"Task: classification of {name} into {listed(classes)}."
        if classes
        else f"Task: regression on {name}.",
    ]
    if clients:
        each = [f"{name} {size:,}" for name, size in zip(clients, sizes, strict=True)]
        notes.append(f"{count(len(clients), 'client')}, with training rows: {listed(each)}.")
    return Records(x, y, test, classes, inputs, tuple(notes), False, meaning, clients, owners)


def _targets(label: Column, task: str | None) -> tuple[np.ndarray, tuple[str, ...]]:
    values = label.values
    if label.kind == "category" and task == "regression":
        if (words := (numbers := pd.to_numeric(values.astype(object), "coerce")).isna()).any():
            raise UsageError(
                f"{cell_at(values, words)} is no number; see data.missing and data.task"
            )
        return numbers.to_numpy(float), ()
    if label.kind == "category" and values.cat.ordered:
        return values.cat.codes.to_numpy(int), tuple(values.cat.categories)
    if label.kind != "category":
        countable = (values % 1 == 0).all() and values.nunique() <= FEW_VALUES
        if task == "regression" or (task is None and not countable):
            return values.to_numpy(float), ()
        distinct, codes = np.unique(values, return_inverse=True)
        classes = tuple(map(show, distinct.tolist()))
    else:
        codes, classes = in_order(values)
    if len(classes) > min(MOST_CLASSES, max(FEW_VALUES, len(values) / 2)):
        raise UsageError(
            f"the label {values.name!r} has {len(classes):,} different values in "
            f"{len(values):,} rows, which are too many for classes"
        )
    return codes, classes


def _members(groups: pd.Series | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's first row, and each row's group. A row without a group forms its own."""
    codes = np.full(rows, -1) if groups is None else pd.factorize(groups)[0]
    codes = np.where(codes < 0, rows + np.arange(rows), codes)
    return np.unique(codes, return_index=True, return_inverse=True)[1:]


def held_out(owners: np.ndarray, share: float) -> np.ndarray:
    """Pick the test rows of data that have no single label to spread them over."""
    return _split(np.zeros(len(owners)), owners, share)


def _split(y: np.ndarray, owners: np.ndarray, share: float) -> np.ndarray:
    """Pick test rows evenly from each client's rows, sorted by label. The run's seed has no say.

    A client with two rows or more has some on both sides.
    """
    rng, test = generator(0, "test split"), np.zeros(len(y), bool)
    order = np.lexsort([rng.random(len(y)), y, owners])
    for rows in np.split(order, np.bincount(owners).cumsum()[:-1]):
        if (taken := min(len(rows) - 1, max(1, round(share * len(rows))))) > 0:
            test[rows[((np.arange(taken) + rng.random()) * len(rows) / taken).astype(int)]] = True
    return test
