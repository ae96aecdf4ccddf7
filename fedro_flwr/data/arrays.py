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
from fedro_flwr.data.columns.column import as_text, read_column
from fedro_flwr.data.columns.reading import Reading, cell_at, plain
from fedro_flwr.data.features import Scale, scaled
from fedro_flwr.data.given import CHANNELS, check_whole, examples_like, load_npz, numbers
from fedro_flwr.data.label import advice_for_rows
from fedro_flwr.data.options import ArrayOptions, Layout, TableOptions
from fedro_flwr.data.preparation import Records
from fedro_flwr.data.records import assemble
from fedro_flwr.data.table.sheet import numbered
from fedro_flwr.errors import UsageError

_SAMPLE = 1000  # The number of examples from which the layout is judged.
_OTHER_UNIT = 10  # Values that are this many times larger than others are in another unit.


@dataclass(frozen=True)
class ArrayInputs:
    """The recipe for arrays. Rows are scaled like a table's numbers, and byte images stay bytes."""

    shape: tuple[int, ...]  # The shape of one example, as it was given.
    dtype: str
    scales: tuple[Scale, ...] = ()  # Each column's scale, if the examples are rows.
    # The mean and deviation of series or non-byte images: overall, or for each measurement.
    moments: tuple[float, float] | tuple[list[float], list[float]] | None = None
    columns: tuple[str, ...] = ()  # The names of the columns, if x was a DataFrame.
    layout: Layout = "images"  # The meaning of an example that has two axes.
    kind: Literal["arrays"] = "arrays"

    widths = ()

    def of(self, x: np.ndarray) -> np.ndarray:
        x = _arranged(x, self.layout)
        if self.scales:
            return np.stack(scaled(self.scales, [*x.T.astype(float)]), axis=1, dtype=np.float32)
        if self.moments is None:
            return x.transpose(0, 2, 3, 1).astype(np.uint8, copy=False)
        (mean, deviation), axis = self.moments, _axis_of_measurements(x, self.layout)
        standard = (np.moveaxis(x, axis, -1) - mean) / deviation
        return np.moveaxis(standard, -1, axis).astype(np.float32, order="C")

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        if self.columns and isinstance(rows, pd.DataFrame):
            if lacking := [name for name in self.columns if name not in map(str, rows)]:
                raise UsageError(f"the rows lack the columns {listed(lacking)}")
            rows = rows.rename(columns=str)[[*self.columns]]
        x = examples_like(rows, self.shape, partial(_arranged, layout=self.layout))
        if not self.scales:
            check_whole(x, self.dtype)
        _check_finite(arranged := _arranged(x, self.layout))
        for k, scale in enumerate(self.scales):
            if oddity := scale.oddity(arranged[:, k].astype(float)):
                notes.append(f"The column {self.columns[k] if self.columns else k} {oddity}.")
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
            hint = f"; {advice_for_rows(array)}" if name == "y" and array.ndim == 2 else ""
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
    fit = partial(_fit, x, tuple(map(str, names)), options.layout or _evident_layout(x))
    is_text = isinstance(frame["y"].iloc[0], str)
    return assemble(label, client, fit, options.task, options.test, is_text=is_text)


def _values(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.char.decode(array.ravel(), errors="replace")
    return array.ravel().astype(array.dtype.newbyteorder("="))


def _fit(
    x: np.ndarray, columns: tuple[str, ...], layout: Layout, train: np.ndarray
) -> tuple[np.ndarray, ArrayInputs, list[str]]:
    _check_finite(rows := _arranged(x, layout))
    if not ((x != x[0]) & ~np.isnan(x)).any():
        raise UsageError("all examples in x are the same, so there is nothing to learn")
    inputs = ArrayInputs(x.shape[1:], x.dtype.name, columns=columns, layout=layout)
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
        inputs = replace(inputs, moments=_moments(rows[train], layout))
    return inputs.of(x), inputs, notes


def _evident_layout(x: np.ndarray) -> Layout:
    """Bytes are images, and so are squares whose rows and columns are all in one unit."""
    if x.ndim != 3 or x.dtype == np.uint8:
        return "images"
    spreads = (x[:_SAMPLE].std(axis=(0, other), dtype=float) for other in (1, 2))
    if x.shape[1] == x.shape[2] and not any(_have_own_units(np.median(s), s) for s in spreads):
        return "images"
    raise UsageError(
        f"x has shape {x.shape}, which can be read in more than one way. For measurements over "
        "time, add data.layout=time_first if that is (examples, time, measurements), or else "
        "data.layout=time_last. For images, add data.layout=images"
    )


def _have_own_units(usual: float, spreads: np.ndarray) -> bool:
    return bool(spreads.max() > _OTHER_UNIT * usual)


def _moments(x: np.ndarray, layout: Layout) -> tuple[Any, Any]:
    """Return means and deviations: per measurement of a series or of mixed units, else overall."""
    others = tuple(k for k in range(x.ndim) if k != _axis_of_measurements(x, layout))
    means, spreads = x.mean(others, dtype=float), x.std(others, dtype=float)
    sizes = np.hypot(means, spreads)
    if x.ndim == 3 or _have_own_units(sizes.min(), sizes):
        return means.tolist(), np.where(spreads > 0, spreads, 1).tolist()
    return float(x.mean(dtype=float)), float(x.std(dtype=float)) or 1.0


def _axis_of_measurements(x: np.ndarray, layout: Layout) -> int:
    return 2 if x.ndim == 3 and layout == "time_first" else 1


def _arranged(x: np.ndarray, layout: Layout) -> np.ndarray:
    """Give rows the shape (N, d) and images the shape (N, C, H, W). Series stay as they are."""
    x = x[:, None] if x.ndim == 1 or (x.ndim == 3 and layout == "images") else x
    if x.ndim == 4 and x.shape[-1] in CHANNELS and x.shape[1] not in CHANNELS:
        return x.transpose(0, 3, 1, 2)
    return x


def _check_finite(x: np.ndarray) -> None:
    """Refuse infinity and NaN. In a row of numbers, NaN is a gap and is allowed."""
    if (faulty := np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)).any():
        at = faulty.reshape(len(x), -1).any(axis=1).argmax()
        raise UsageError(f"x[{at}] holds {x[at][faulty[at]][0]}; mend or remove that example")
