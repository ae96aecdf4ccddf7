"""A model's floating-point arrays as one vector, and back."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")


def flatten(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The float arrays as one vector, in float32, or in float64 if any array is."""
    floats = [array.ravel() for array in arrays if array.dtype.kind == "f"]
    return np.concatenate(floats, dtype=np.result_type(np.float32, *floats))


def unflatten(vector: np.ndarray, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cut the vector into arrays. Integer and boolean arrays are taken from `like`."""
    arrays, at = list(like), 0
    for i, array in enumerate(like):
        if array.dtype.kind == "f":
            piece = vector[at : at + array.size].reshape(array.shape)
            arrays[i], at = piece.astype(array.dtype, copy=False), at + array.size
    return arrays


def numbered(arrays: Iterable[Value]) -> dict[str, Value]:
    """A model's arrays by their places, as a server names those that have no names."""
    return {str(k): array for k, array in enumerate(arrays)}


class Layer(NamedTuple):
    """One of the model's arrays, in the flat vector."""

    span: slice
    shape: tuple[int, ...]


def layers(arrays: Iterable[np.ndarray]) -> tuple[Layer, ...]:
    """Where `flatten` puts each array that has floats."""
    found, at = [], 0
    for array in arrays:
        if array.dtype.kind == "f" and array.size:
            found.append(Layer(slice(at, at := at + array.size), array.shape))
    return tuple(found)
