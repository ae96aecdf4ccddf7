"""From a data set's columns to records. Its inputs are images, or else arrays, or else a table."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from hashlib import sha256
from io import BytesIO
from itertools import chain

import numpy as np
import pandas as pd

from fedro_flwr._util.words import count, listed
from fedro_flwr.data import limits
from fedro_flwr.data.columns.column import Column, as_text
from fedro_flwr.data.columns.names import in_order, one_spelling
from fedro_flwr.data.columns.reading import Reading
from fedro_flwr.data.given import GivenInputs, NamedInputs
from fedro_flwr.data.huggingface.library import Split
from fedro_flwr.data.huggingface.rows import ARRAYS, Rows
from fedro_flwr.data.images.cache import cached
from fedro_flwr.data.images.inputs import ImageInputs
from fedro_flwr.data.images.pictures import decode_all, shorter_side
from fedro_flwr.data.options import HubOptions, TableOptions
from fedro_flwr.data.preparation import Inputs, Records
from fedro_flwr.data.records import assemble, held_out
from fedro_flwr.data.table.read import read_table
from fedro_flwr.errors import UsageError
from fedro_flwr.settings.keys import keys

# A table's other options have no meaning for images or arrays.
_FOR_ANY_INPUTS = "label", "client", "drop", "task", "test", "match_case", "merge", "keep"
_WIDEST = 64  # Wider images are scaled down to this, unless `data.size` is given.
_SLOW = 50_000  # So many images take long enough to decode that the user is told.
_JPEG = b"\xff\xd8"  # Every JPEG file begins with these bytes.

_Read = tuple[np.ndarray, Inputs, str]  # All rows' inputs, their recipe, and a note for the user.


def read_data_set(splits: dict[str, Split], options: HubOptions, digest: str) -> Records:
    """`digest` changes with the contents of the splits."""
    rows = Rows(splits, options)
    label = rows.find(options.label) if options.label else rows.evident_label()
    client = options.client and rows.find(options.client)
    if client == label:
        raise UsageError(f"data.label and data.client are both {label!r}")
    taken = {label, client, *map(rows.find, options.drop)}
    others = [name for name in rows.kinds if name not in taken]
    options = replace(options, label=label)
    if (owners := rows.clients(client)) is None:
        return _records(rows, others, None, options, digest)

    # A test row may belong to none of the clients. It gets the first, so that the readers keep it.
    is_known = owners.isin(owners[~rows.is_test].unique())
    records = _records(rows, others, owners.where(is_known, owners[0]), options, digest)
    if is_known.all():
        return records
    return records._replace(owners=np.where(records.test, -1, records.owners))


def _records(
    rows: Rows, columns: list[str], owners: pd.Series | None, options: HubOptions, digest: str
) -> Records:
    images = [name for name in columns if rows.kinds[name] == "Image"]
    arrays = [name for name in columns if rows.kinds[name] in ARRAYS]
    _check_options(options, images, arrays)
    if images:
        read = partial(_images, rows, images[0], options.size, digest)
        records = _labelled(rows, owners, read, options)
        records = records._replace(jpeg=next(rows.images(images[0]))[1].startswith(_JPEG))
    elif arrays:
        records = _labelled(rows, owners, partial(_arrays, rows, arrays), options)
    else:
        records = _table(rows, columns, owners, options)
    notes = [f"Splits: {listed(rows.split_names)}.", *records.notes]
    if unused := [name for name in columns if name not in (images or arrays or columns)]:
        hint = "" if records.clients else " If one names the clients, give it as data.client."
        notes.append(f"Unused columns: {listed(unused)}.{hint}")
    return records._replace(notes=tuple(notes))


def _check_options(options: HubOptions, images: list[str], arrays: list[str]) -> None:
    if len(images) > 1:
        raise UsageError(f"{listed(images)} all hold images; keep one, and data.drop the others")
    if options.size and not images:
        raise UsageError("data.size is for images, and this data set has none")
    if inputs := images or arrays:
        for name, key in keys(TableOptions).items():
            if name not in _FOR_ANY_INPUTS and getattr(options, name) != key.default:
                raise UsageError(f"data.{name} is for tables, and the inputs are {listed(inputs)}")


def _table(
    rows: Rows, columns: list[str], owners: pd.Series | None, options: HubOptions
) -> Records:
    frame = pd.concat([*map(rows.series, [*columns, options.label]), owners], axis=1)
    if all(_is_free_text(frame[name]) for name in columns):
        raise UsageError(
            f"the data set has no inputs but text ({listed(columns) or 'none'}); tokenise it in "
            "a function of your own, and return the result"
        )
    given = {name: getattr(options, name) for name in keys(TableOptions)}
    given |= {"drop": (), "client": None if owners is None else owners.name}
    test = frame[rows.is_test] if rows.is_test.any() else None
    return read_table(frame[~rows.is_test], TableOptions(**given), test)


def _is_free_text(values: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(values.dtype) and values.nunique() > len(values) / 2


def _labelled(
    rows: Rows, owners: pd.Series | None, read: Callable[[], _Read], options: HubOptions
) -> Records:
    """Join the labels to the inputs that `read` returns. Those are slow, and are read last."""
    name = options.label
    if rows.kinds[name] in ARRAYS:
        return _with_many_targets(rows, owners, read, options)
    values, reading = rows.series(name).rename_axis("row"), Reading(options)
    if is_text := pd.api.types.is_string_dtype(values.dtype):
        text = as_text(values)
        values = one_spelling(text.where(text != ""), reading)
        reading.settle()
    kept = values.notna().to_numpy()
    for split, members in zip(rows.split_names, (~rows.is_test, rows.is_test), strict=False):
        if not kept[members].any():
            raise UsageError(f"the split {split!r} has no labels in {name!r}; see data.splits")
    if is_text or rows.kinds[name] == "ClassLabel":
        label = Column("category", values[kept])
    else:
        label = Column("number", values[kept].astype(float))

    def fit(train: np.ndarray) -> tuple[np.ndarray, Inputs, list[str]]:
        x, inputs, note = read()
        notes = [note, *reading.notes]
        if kept.all():
            return x, inputs, notes
        return x[kept], inputs, [*notes, f"Left out {count((~kept).sum(), 'row')} without a label."]

    client = None if owners is None else owners[kept]
    test = rows.is_test[kept] if rows.is_test.any() else options.test
    return assemble(label, client, fit, options.task, test, is_text=is_text)


def _with_many_targets(
    rows: Rows, owners: pd.Series | None, read: Callable[[], _Read], options: HubOptions
) -> Records:
    """Leave the targets as they are, since each row has an array of them, as for its tokens."""
    y = rows.array(options.label)
    codes, clients = (np.zeros(len(y), int), ()) if owners is None else in_order(owners)
    test = rows.is_test if rows.is_test.any() else held_out(codes, options.test)
    x, inputs, note = read()
    sizes = f"{(~test).sum():,} to train on, and {test.sum():,} to test on"
    notes = [f"Read {count(len(y), 'row')}: {sizes}.", note]
    notes += [f"The data name {count(len(clients), 'client')}."] if clients else []
    return Records(x, y, test, (), inputs, tuple(notes), clients=clients, owners=codes)


def _arrays(rows: Rows, names: list[str]) -> _Read:
    arrays, note = {name: rows.array(name) for name in names}, f"Inputs: {listed(names)}."
    if len(names) == 1:
        x = arrays[names[0]]
        return x, GivenInputs(x.shape[1:], x.dtype.name), note
    named = NamedInputs.of(arrays)
    return named.packed(arrays), named, note


def _images(rows: Rows, name: str, size: int | None, digest: str) -> _Read:
    def decode() -> Records:
        files, number = rows.images(name), len(rows.is_test)
        place, first = next(files)
        side = size or min(_WIDEST, shorter_side(BytesIO(first), place))
        limits.check_bytes("the decoded data set", number * side**2 * 3, limits.MOST_ARRAY_BYTES)
        if number >= _SLOW:
            logging.getLogger(__name__).warning(f"Decoding {number:,} images for the cache.")
        x, ranges = decode_all(chain([(place, first)], files), side)
        return Records(x, np.zeros(0), np.zeros(0), (), ImageInputs(side, x.shape[3], 1, ranges))

    key = sha256(repr((digest, rows.split_names, name, size)).encode()).hexdigest()[:16]
    images = cached(f"huggingface-{key}", decode)
    _, side, _, channels = images.x.shape
    colour = "grey" if channels == 1 else "colour"
    return images.x, images.inputs, f"Inputs: {name}, as {colour} images of {side} × {side}."
