"""`data=arrays`: `x`, `y` and perhaps `client`, each with an entry for each example."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fedro_flwr._util.trees import as_array
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data.features import Scale, scaled
from fedro_flwr.tasks.data.given import check_whole, given_x, load_npz, numbers
from fedro_flwr.tasks.data.images import CHANNELS
from fedro_flwr.tasks.data.options import ArrayOptions, TableOptions
from fedro_flwr.tasks.data.records import Records, assemble
from fedro_flwr.tasks.data.table.columns import as_text, read_column
from fedro_flwr.tasks.data.table.reading import Reading, cell_at, plain
from fedro_flwr.tasks.data.table.sheet import numbered


@dataclass(frozen=True)
class ArrayInputs:
    """Rows are treated as a table's numbers. Images of bytes stay bytes, with channels last."""

    shape: tuple[int, ...]  # of one example, as it was given
    dtype: str
    scales: tuple[Scale, ...] = ()  # of rows
    moments: tuple[float, float] | None = None  # the mean and deviation of anything else
    columns: tuple[str, ...] = ()  # if x was a DataFrame
    kind: Literal["arrays"] = "arrays"

    widths = ()

    def of(self, x: np.ndarray) -> np.ndarray:
        x = _arranged(x)
        if self.scales:
            return np.stack(scaled(self.scales, [*x.T.astype(float)]), axis=1, dtype=np.float32)
        if self.moments is None:
            return x.transpose(0, 2, 3, 1).astype(np.uint8, copy=False)
        return ((x - self.moments[0]) / self.moments[1]).astype(np.float32, order="C")

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        if self.columns and isinstance(rows, pd.DataFrame):
            if lacking := [name for name in self.columns if name not in map(str, rows)]:
                raise UsageError(f"the rows lack the columns {listed(lacking)}")
            rows = rows.rename(columns=str)[[*self.columns]]
        x = numbers(given_x(rows))
        x = x[None] if x.shape == self.shape else x
        if _arranged(x).shape[1:] != _arranged(np.empty((0, *self.shape))).shape[1:]:
            raise UsageError(f"each example must have shape {self.shape}, not {x.shape[1:]}")
        if np.dtype(self.dtype).kind != "f" and not self.scales:
            check_whole(x, self.dtype)
        _check_finite(_arranged(x))
        return self.of(x)


def read_arrays(source: Path | Mapping[str, Any], options: ArrayOptions) -> Records:
    given = load_npz(source) if isinstance(source, Path) else source
    arrays = {plain(name): as_array(array) for name, array in given.items()}
    if not {"x", "y"} <= arrays.keys() <= {"x", "y", "client"} or len(arrays) != len(given):
        raise UsageError(
            f"the arrays must be named x, y and perhaps client, not {listed([*given])}"
        )
    x = numbers(arrays.pop("x"))
    for name, array in arrays.items():
        if array.shape not in ((len(x),), (len(x), 1)):
            hint = "; if it is one-hot, save y.argmax(1)" if array.ndim == 2 else ""
            raise UsageError(
                f"{name} must have one value for each of the {len(x):,} examples in x, but has "
                f"shape {array.shape}{hint}"
            )
    frame = numbered(pd.DataFrame({name: _values(array) for name, array in arrays.items()}))
    label = read_column(frame["y"], Reading(TableOptions(keep=("y",), missing=("nan",))))
    if (gaps := label.values.isna()).any():
        raise UsageError(f"{cell_at(frame['y'], gaps)} is no label; mend or remove that example")
    client = as_text(frame["client"]) if "client" in frame else None
    if client is not None and (gaps := client == "").any():
        raise UsageError(f"{cell_at(client, gaps)} names no client; mend or remove that example")
    names = next(getattr(each, "columns", ()) for k, each in given.items() if plain(k) == "x")
    fit = partial(_fit, x, tuple(map(str, names)))
    is_text = isinstance(frame["y"].iloc[0], str)
    return assemble(label, client, fit, options.task, options.test, is_text=is_text)


def _values(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.char.decode(array.ravel(), errors="replace")
    return array.ravel().astype(array.dtype.newbyteorder("="))


def _fit(
    x: np.ndarray, columns: tuple[str, ...], train: np.ndarray
) -> tuple[np.ndarray, ArrayInputs, list[str]]:
    _check_finite(rows := _arranged(x))
    if not ((x != x[0]) & ~np.isnan(x)).any():
        raise UsageError("all examples in x are the same, so there is nothing to learn")
    inputs = ArrayInputs(x.shape[1:], x.dtype.name, columns=columns)
    notes = [f"Inputs: {x.dtype} of shape {x.shape[1:]}."]
    if rows.ndim == 2:
        scales = [Scale.fit(column.astype(float), train) for column in rows.T]
        if odd := [str(k) for k, each in enumerate(scales) if each.codes]:
            notes.append(f"Took codes such as -999 for gaps, in the columns {listed(odd)}.")
        # Only NaN adds an input, so that a user's model can count on their number.
        marks = np.isnan(rows[train]).any(axis=0).tolist()
        scales = [replace(each, marked=mark) for each, mark in zip(scales, marks, strict=True)]
        inputs = replace(inputs, scales=tuple(scales))
    elif rows.ndim != 4 or x.dtype != np.uint8:
        moments = float(x[train].mean(dtype=float)), float(x[train].std(dtype=float)) or 1.0
        inputs = replace(inputs, moments=moments)
    return inputs.of(x), inputs, notes


def _arranged(x: np.ndarray) -> np.ndarray:
    """As (N, d), or with an image's channels first."""
    x = x[:, None] if x.ndim in (1, 3) else x
    if x.ndim == 4 and x.shape[-1] in CHANNELS and x.shape[1] not in CHANNELS:
        return x.transpose(0, 3, 1, 2)
    return x


def _check_finite(x: np.ndarray) -> None:
    """In a row, NaN is a gap."""
    if (faulty := np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)).any():
        at = faulty.reshape(len(x), -1).any(axis=1).argmax()
        raise UsageError(f"x[{at}] holds {x[at][faulty[at]][0]}; mend or remove that example")
