"""A user's rows, ready to train on: what to learn, whose they are, and which are for tests."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedro_flwr._util.draws import generator
from fedro_flwr._util.words import count, listed
from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data.columns import Column, as_text, categories, fault

MOST_CLASSES = 10_000
_FEW_VALUES = 20  # whole numbers with no more values than this are taken for classes

Inputs = Callable[[np.ndarray], tuple[np.ndarray, list[str]]]
"""From the mask of the training rows to all rows' inputs, and notes on them."""


class Records(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # numbers of classes, or quantities of mean 0 and variance 1
    test: np.ndarray  # a mask
    classes: tuple[str, ...]  # none for regression
    unit: float  # how much of the label one of `y` is
    clients: tuple[str, ...]  # none, unless the data name them
    owners: np.ndarray  # each row's place among those
    notes: tuple[str, ...]  # what was read, in words


def assemble(
    label: Column,
    client: pd.Series | None,
    inputs: Inputs,
    task: str | None,
    test: float | np.ndarray,
) -> Records:
    """`label` has no gaps. `test` is a mask, or the share of each client's rows to set aside."""
    owners, clients = _clients(client, len(label.values))
    y, classes = _targets(label, task)
    if isinstance(test, float):
        test = _split(y, owners, test)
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

    x, notes = inputs(~test)
    unit = 1.0 if classes else float(y[~test].std())
    y = y if classes else ((y - y[~test].mean()) / unit).astype(np.float32)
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
    return Records(x, y, test, classes, unit, clients, owners, tuple(notes))


def _clients(client: pd.Series | None, rows: int) -> tuple[np.ndarray, tuple[str, ...]]:
    if client is None:
        return np.zeros(rows, int), ()
    if (nameless := (text := as_text(client)) == "").any():
        raise fault(text, nameless, "names no client", "fill it in, or remove that row")
    return categories(text)


def _targets(label: Column, task: str | None) -> tuple[np.ndarray, tuple[str, ...]]:
    values = label.values
    if label.kind == "category" and task == "regression":
        if (words := (numbers := pd.to_numeric(values, errors="coerce")).isna()).any():
            raise fault(values, words, "is no number", "mend that cell, or leave out data.task")
        return numbers.to_numpy(float), ()
    if label.kind != "category":
        countable = (values % 1 == 0).all() and values.nunique() <= _FEW_VALUES
        if task == "regression" or (task is None and not countable):
            return values.to_numpy(float), ()
        distinct, codes = np.unique(values, return_inverse=True)
        classes = tuple(as_text(pd.Series(distinct)))
    else:
        codes, classes = categories(values)
    if len(classes) > min(MOST_CLASSES, max(_FEW_VALUES, len(values) / 2)):
        raise UsageError(
            f"the label {values.name!r} has {len(classes):,} different values in "
            f"{len(values):,} rows, which are too many for classes"
        )
    return codes, classes


def _split(y: np.ndarray, owners: np.ndarray, share: float) -> np.ndarray:
    """Evenly through each client's rows in the order of their labels, whatever the run's seed.

    A client with two rows or more has some on both sides.
    """
    rng, test = generator(0, "test split"), np.zeros(len(y), bool)
    order = np.lexsort([rng.random(len(y)), y, owners])
    for rows in np.split(order, np.bincount(owners).cumsum()[:-1]):
        if taken := min(len(rows) - 1, max(1, round(share * len(rows)))):
            test[rows[((np.arange(taken) + rng.random()) * len(rows) / taken).astype(int)]] = True
    return test
