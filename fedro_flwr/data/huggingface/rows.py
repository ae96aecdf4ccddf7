"""The rows of a data set's training and test splits, read one column at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedro_flwr._util.words import count, listed
from fedro_flwr.data.columns.column import as_text
from fedro_flwr.data.huggingface.library import Split
from fedro_flwr.data.options import HubOptions
from fedro_flwr.errors import UsageError, unknown

ARRAYS = "List", "LargeList", "Array2D", "Array3D", "Array4D", "Array5D"  # The kinds of column.

_TEST_SPLITS = "test", "validation", "valid", "val", "dev"  # The first match wins.
_FEW_PARTS = 100  # Up to so many parts of one table, each may copy a whole column.
_PARTITION = "partition of Flower Datasets"  # The name of the clients' column, where none exists.


class Rows:
    """The training split, followed by any test split."""

    def __init__(self, splits: dict[str, Split], options: HubOptions) -> None:
        self.split_names = names = _chosen(splits, options)
        self._splits = [splits[name] for name in names]
        self._parts = [part for split in self._splits for part in split.parts]
        sizes = [sum(map(len, split.parts)) for split in self._splits]
        if not all(sizes):
            raise UsageError(f"the split {names[sizes.index(0)]!r} has no rows")
        self._training_rows = sizes[0]
        self.is_test = np.arange(sum(sizes)) >= sizes[0]
        self._features = self._parts[0].features
        if self._parts[-1].features != self._features:
            raise UsageError(f"the splits {listed(names)} differ in their columns or their classes")
        self.kinds = {name: type(feature).__name__ for name, feature in self._features.items()}

    def find(self, name: str) -> str:
        if name not in self.kinds:
            raise unknown("column", name, self.kinds)
        return name

    def evident_label(self) -> str:
        classes = [name for name, kind in self.kinds.items() if kind == "ClassLabel"]
        found = [name for name in self.kinds if name in ("label", "labels")] or classes
        if len(found) != 1:
            choices = listed(found or [*self.kinds], most=40)
            raise UsageError(f"set data.label to the column to predict, one of: {choices}")
        return found[0]

    def series(self, name: str) -> pd.Series:
        """Return a column of single values. Classes keep their order, and -1 is a gap."""
        if self.kinds[name] not in ("Value", "ClassLabel"):
            raise UsageError(f"the column {name!r} must hold one number or text in each row")
        values = self._column(name).to_pandas().rename(name)
        if self.kinds[name] == "Value":
            return values
        # Two classes may have one name, as ImageNet's two kinds of crane have.
        names = pd.Series(self._features[name].names, dtype=str)
        names = names.mask(names.duplicated(), names + " " + names.index.astype(str))
        codes = values.where(values.between(0, len(names) - 1), -1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, names, ordered=True), name=name)

    def array(self, name: str) -> np.ndarray:
        """Return a column of nested lists. Bytes stay, and other whole numbers become int64."""
        values, shape = self._column(name), [len(self.is_test)]
        while not values.null_count:
            if isinstance(values.type, pa.BaseExtensionType):
                values = pa.chunked_array([chunk.storage for chunk in values.chunks])
            if not hasattr(values.type, "value_type"):
                break
            if len(lengths := pc.unique(pc.list_value_length(values))) != 1:
                break
            values, shape = pc.list_flatten(values), [*shape, lengths[0].as_py()]
        if values.null_count or not pa.types.is_primitive(values.type) or not len(values):
            raise UsageError(
                f"the column {name!r} must hold numbers of one shape in all rows, with no text and "
                "no gaps; pad it, or leave it out with data.drop"
            )
        x = values.to_numpy().reshape(shape)
        return x.astype(np.float32 if x.dtype.kind == "f" else _whole(x.dtype))

    def images(self, name: str) -> Iterator[tuple[str, bytes]]:
        """Yield each image's name and bytes. An image that is only a link is not fetched."""
        columns = ((part.data.column(name), _places(part)) for part in self._parts)
        cells = (column[k].as_py() for column, places in columns for k in places)
        for k, cell in enumerate(cells):
            split, row = (0, k) if k < self._training_rows else (1, k - self._training_rows)
            place = f"row {row} of {self.split_names[split]!r}"
            if cell and cell["bytes"] is not None:
                yield place, cell["bytes"]
            elif cell and cell["path"] and Path(cell["path"]).is_file():
                yield place, Path(cell["path"]).read_bytes()
            else:
                raise UsageError(f"{place} holds no image, and names no local file")

    def clients(self, name: str | None) -> pd.Series | None:
        """Return each row's client, from the column `name` or from the partitioner."""
        train = self._splits[0]
        if train.clients and name:
            raise UsageError("the partitioner gives the clients, so leave out data.client")
        if train.clients:
            if not all(map(len, train.parts)):
                raise UsageError("the partitioner leaves a client without examples")
            names = [client for split in self._splits for client in split.clients or [""]]
            repeated = np.repeat(np.array(names, object), [*map(len, self._parts)])
            return as_text(pd.Series(repeated, name=_PARTITION))
        if not name:
            return None
        owners = as_text(self.series(name))
        if gaps := (owners[~self.is_test] == "").sum():
            raise UsageError(f"the column {name!r} names no client in {count(gaps, 'row')}")
        return owners

    def _column(self, name: str) -> pa.ChunkedArray:
        columns = (_column_of(part, name) for part in self._parts)
        return pa.chunked_array([chunk for column in columns for chunk in column.chunks])


def _column_of(part: Any, name: str) -> pa.ChunkedArray:
    """Read from Arrow itself, since the library slices a shuffled table anew for each row."""
    column = part.data.column(name)
    if part._indices is None or not len(part):
        return column[: len(part)]
    if len(part) * _FEW_PARTS > len(column):  # `take` copies the whole column first.
        return column.take(_places(part))
    rows = [chunk for k in _places(part) for chunk in column.slice(k, 1).chunks]
    return pa.chunked_array([pa.concat_arrays(rows)])


def _places(part: Any) -> Sequence[int]:
    """Return the places of a part's rows in its table, which other parts may share."""
    return range(len(part)) if part._indices is None else part._indices.column(0).to_pylist()


def _whole(dtype: np.dtype) -> type:
    return np.uint8 if dtype == np.uint8 else np.int64


def _chosen(splits: dict[str, Split], options: HubOptions) -> list[str]:
    """Return the names of the training split and, if there is one, the test split."""
    names = [*options.splits] or _usual(splits)
    if len(names) > 2 or len({*names}) < len(names):
        raise UsageError("data.splits must be [TRAIN,TEST] or [TRAIN], with splits' names")
    if absent := {*names} - splits.keys():
        raise unknown("split", min(absent), splits)
    if names[1:] and options.test != HubOptions().test:
        raise UsageError(
            f"the split {names[1]!r} holds the test rows; for data.test, add "
            f"'data.splits=[{names[0]}]'"
        )
    return names


def _usual(splits: dict[str, Split]) -> list[str]:
    candidates = [name for name, split in splits.items() if split.clients] or [*splits]
    if "train" not in candidates and len(candidates) != 1:
        raise UsageError(f"set 'data.splits=[TRAIN,TEST]' or [TRAIN], from: {listed([*splits])}")
    train = "train" if "train" in candidates else candidates[0]
    tests = [name for name in _TEST_SPLITS if name in splits and name != train]
    return [train, *tests[:1]]
