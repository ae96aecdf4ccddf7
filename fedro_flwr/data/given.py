"""Examples that a user gives as an array, in memory or in an .npz file."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from zipfile import is_zipfile

import numpy as np

from fedro_flwr._util.trees import as_array
from fedro_flwr._util.words import listed
from fedro_flwr.data import limits
from fedro_flwr.data.files import damaged, unpacked_size
from fedro_flwr.errors import UsageError

CHANNELS = (1, 3, 4)  # The lengths by which an array's axis of colours is recognised.


@dataclass(frozen=True)
class GivenInputs:
    """The recipe for data from a user's function, which go to the model as they are."""

    shape: tuple[int, ...]  # The shape of one example.
    dtype: str
    kind: Literal["given"] = "given"

    widths = ()

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        x = examples_like(rows, self.shape)
        check_whole(x, self.dtype)
        return x.astype(self.dtype)


@dataclass(frozen=True)
class NamedInputs:
    """The recipe for inputs of several arrays, which the model gets by name.

    An example's arrays lie side by side in one row, so that it is drawn and stacked like any other.
    """

    arrays: dict[str, GivenInputs]
    kind: Literal["named"] = "named"

    widths = ()

    @staticmethod
    def of(given: Mapping[str, Any]) -> "NamedInputs":
        if not given:
            raise UsageError("the inputs are a dict without any array")
        arrays = {name: _named(given, name) for name in given}
        return NamedInputs({k: GivenInputs(x.shape[1:], x.dtype.name) for k, x in arrays.items()})

    @property
    def sizes(self) -> list[int]:
        return [prod(each.shape) for each in self.arrays.values()]

    def packed(self, given: Any) -> np.ndarray:
        """Join the arrays in a dtype that holds them all. Any further arrays are ignored."""
        if not isinstance(given, Mapping) or not self.arrays.keys() <= given.keys():
            raise UsageError(f"the inputs must be arrays named {listed([*self.arrays])}")
        rows = []
        for name, recipe in self.arrays.items():
            try:
                x = recipe.prepare(given[name], {}, [])
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
            rows.append(x.reshape(len(x), -1))
        if len({*map(len, rows)}) > 1:
            lengths = [f"{name} {len(x):,}" for name, x in zip(self.arrays, rows, strict=True)]
            raise UsageError(f"the inputs differ in their numbers of examples: {listed(lengths)}")
        return np.concatenate(rows, axis=1)

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        is_file = isinstance(rows, str | PathLike)
        return self.packed(load_npz(Path(rows).expanduser()) if is_file else rows)


def _named(given: Mapping[str, Any], name: str) -> np.ndarray:
    with suppress(ValueError):
        return numbers(as_array(given[name]))
    raise UsageError(f"the input {name} must hold numbers, of one shape in all examples; pad it")


def examples_like(
    rows: Any, shape: tuple[int, ...], arrange: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Read one or more new examples, which must match `shape` once both are arranged alike."""
    x = numbers(given_x(rows))
    x = x[None] if x.shape == shape else x
    if arrange(x).shape[1:] != arrange(np.empty((0, *shape))).shape[1:]:
        raise UsageError(f"each example must have shape {shape}, not {x.shape[1:]}")
    return x


def given_x(rows: Any) -> np.ndarray:
    """Read new examples from an array, or from the entry `x` of an .npz file or a dict."""
    arrays = load_npz(Path(rows).expanduser()) if isinstance(rows, str | PathLike) else rows
    if isinstance(arrays, Mapping):
        if not (found := [array for name, array in arrays.items() if name in ("x", "X")]):
            raise UsageError(f"the examples must be named x, not {listed([*arrays])}")
        arrays = found[0]
    try:
        return as_array(arrays)
    except ValueError as error:
        raise UsageError("the examples must all have one shape") from error


def check_whole(x: np.ndarray, dtype: str) -> None:
    """Refuse values that do not fit a `dtype` of whole numbers, since they were scaled already."""
    with np.errstate(invalid="ignore"):
        if np.dtype(dtype).kind != "f" and not np.array_equal(x.astype(dtype), x):
            raise UsageError(f"the model was trained on raw values of {dtype}; these are not such")


def numbers(x: np.ndarray) -> np.ndarray:
    if x.dtype.hasobject:  # A DataFrame of numbers and truth values gives objects.
        with suppress(TypeError, ValueError):
            x = x.astype(float)
    if x.ndim == 0 or not x.size or x.dtype.kind not in "biuf":
        raise UsageError(f"x must hold numbers, not {x.dtype} of shape {x.shape}; see data=table")
    return x


def load_npz(file: Path) -> dict[str, np.ndarray]:
    if not is_zipfile(file):
        raise UsageError(f"{file.name} is no .npz file; make one with np.savez(file, x=x, y=y)")
    with damaged(file):
        limits.check_bytes(file.name, unpacked_size(file), limits.MOST_ARRAY_BYTES)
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
