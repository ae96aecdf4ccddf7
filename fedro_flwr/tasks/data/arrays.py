"""`data=arrays`: `x`, `y` and perhaps `client`, each with an entry for each example."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd

from fedro_flwr._util.trees import as_array
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data import limits
from fedro_flwr.tasks.data.columns import fault, read_column
from fedro_flwr.tasks.data.features import standardised
from fedro_flwr.tasks.data.options import ArrayOptions
from fedro_flwr.tasks.data.records import Records, assemble
from fedro_flwr.tasks.data.sheet import numbered, plain
from fedro_flwr.tasks.data.tree import damaged

_CHANNELS = (1, 3, 4)


def read_arrays(source: Path | Mapping[str, Any], options: ArrayOptions) -> Records:
    given = _load(source) if isinstance(source, Path) else source
    arrays = {plain(name): as_array(array) for name, array in given.items()}
    if not {"x", "y"} <= arrays.keys() <= {"x", "y", "client"} or len(arrays) != len(given):
        raise UsageError(
            f"the arrays must be named x, y and perhaps client, not {listed([*given])}"
        )
    if (x := arrays.pop("x")).dtype.hasobject:  # as from a DataFrame of numbers and truth values
        with suppress(TypeError, ValueError):
            x = x.astype(float)
    if x.ndim == 0 or not x.size or x.dtype.kind not in "biuf":
        raise UsageError(f"x must hold numbers, not {x.dtype} of shape {x.shape}; see data=table")
    for name, array in arrays.items():
        if array.shape not in ((len(x),), (len(x), 1)):
            hint = "; if it is one-hot, save y.argmax(1)" if array.ndim == 2 else ""
            raise UsageError(
                f"{name} must have one value for each of the {len(x):,} examples in x, but has "
                f"shape {array.shape}{hint}"
            )
    frame = numbered(pd.DataFrame({name: _values(array) for name, array in arrays.items()}))
    label = read_column(frame["y"], "point")
    if (gaps := label.values.isna()).any():
        raise fault(frame["y"], gaps, "is no label", "fill it in, or remove that example")
    return assemble(label, frame.get("client"), partial(_inputs, x), options.task, options.test)


def _load(file: Path) -> dict[str, np.ndarray]:
    if not is_zipfile(file):
        raise UsageError(f"{file.name} is no .npz file; make one with np.savez(file, x=x, y=y)")
    with damaged(file), ZipFile(file) as zipped:
        size = sum(member.file_size for member in zipped.infolist())
        limits.check_bytes(file.name, size, limits.MOST_ARRAY_BYTES)
        try:
            with np.load(file) as arrays:
                return dict(arrays)
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise UsageError(
                f"{file.name} holds Python objects, which are unsafe to load; save text with "
                ".astype(str)"
            ) from error


def _values(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.char.decode(array.ravel(), errors="replace")
    return array.ravel().astype(array.dtype.newbyteorder("="))


def _inputs(x: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Rows are treated as a table's numbers. Images of bytes stay bytes, with channels last."""
    x = x[:, None] if x.ndim == 1 else x
    faulty = np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)
    if faulty.any():
        at = faulty.reshape(len(x), -1).any(axis=1).argmax()
        raise UsageError(f"x[{at}] holds {x[at][faulty[at]][0]}; mend or remove that example")
    if not ((x != x[0]) & ~np.isnan(x)).any():
        raise UsageError("all examples in x are the same, so there is nothing to learn")
    notes = [f"Inputs: {x.dtype} of shape {x.shape[1:]}."]
    if x.ndim == 2:
        return standardised(x.astype(float), train), notes
    x = x[:, None] if x.ndim == 3 else x
    if x.ndim == 4 and x.shape[-1] in _CHANNELS and x.shape[1] not in _CHANNELS:
        x = x.transpose(0, 3, 1, 2)
    if x.ndim == 4 and x.dtype == np.uint8:
        return x.transpose(0, 2, 3, 1), notes
    mean, deviation = x[train].mean(dtype=float), x[train].std(dtype=float)
    return ((x - mean) / (deviation or 1)).astype(np.float32, order="C"), notes
