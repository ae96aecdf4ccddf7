"""State as a tree of arrays and plain values, and the one way to store it, without pickle."""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np

Tree: TypeAlias = Any
"""An array, a number, text or None; or a list of trees; or a dict of trees under text keys."""

RECORD, CHECKSUM = "record", "checksum"
_ARRAY, _TEXTS = "\0array", "\0texts"  # These keys stand for arrays in the JSON. No tree has them.


class DamagedError(ValueError):
    """The bytes are not those that `save` returned."""


def save(tree: Tree) -> bytes:
    """A safetensors file that holds the arrays, the rest of the tree as JSON, and a checksum.

    >>> load(save({"round": 3, "model": [np.arange(2)]}))
    {'round': 3, 'model': [array([0, 1])]}
    """
    return b"".join(pieces(tree))


def pieces(tree: Tree) -> list[bytes | memoryview]:
    """What `save` returns, in pieces that share the arrays' memory.

    The library's writer would copy a model twice, and the format is only a header before the bytes.
    """
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind == "U":
            return {_TEXTS: array.tolist()}
        arrays[name := str(len(arrays))] = np.asarray(array, array.dtype.newbyteorder("<"), "C")
        return {_ARRAY: name}

    arrays[RECORD] = np.frombuffer(json.dumps(tree, default=set_aside).encode(), np.uint8)
    arrays[CHECKSUM] = _checksum(arrays)
    header, end = {}, 0
    for name, x in (ordered := sorted(arrays.items(), key=lambda each: -each[1].itemsize)):
        kind = "BOOL" if x.dtype.kind == "b" else f"{x.dtype.kind.upper()}{8 * x.itemsize}"
        header[name] = {
            "dtype": kind,
            "shape": x.shape,
            "data_offsets": [end, end := end + x.nbytes],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [
        len(text).to_bytes(8, "little"),
        text,
        *(x.reshape(-1).view(np.uint8).data for _, x in ordered),
    ]


def checksum(tree: Tree) -> int:
    """A number that changes with any part of the tree."""
    return reduce(lambda value, piece: crc32(piece, value), pieces(tree), 0)


def load(data: bytes) -> Tree:
    """The tree that was saved. Raises DamagedError if any of it has changed since."""
    arrays = read_arrays(data)
    if not np.array_equal(arrays.pop(CHECKSUM, ()), _checksum(arrays)):
        raise DamagedError("its checksum does not match")

    def put_back(node: dict[str, Any]) -> Tree:
        if _TEXTS in node:
            return np.array(node[_TEXTS], str)
        return arrays[node[_ARRAY]] if _ARRAY in node else node

    return json.loads(arrays[RECORD].tobytes(), object_hook=put_back)


def read_arrays(data: bytes) -> dict[str, np.ndarray]:
    """The arrays of any safetensors file."""
    import safetensors.numpy  # A server that stores nothing does not need safetensors.

    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedError(str(error)) from error


def copy(value: Any, where: str = "state") -> Tree:
    """A copy just as `load(save(value))` would give it, so that a restart changes nothing.

    Tuples become lists, and tensors arrays. Raises TypeError for what cannot be stored.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [copy(item, f"{where}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or key.startswith("\0"):
                raise TypeError(f"{where} has the key {key!r}, but keys must be text")
        return {str(key): copy(item, f"{where}[{key!r}]") for key, item in value.items()}
    array = as_array(value) if hasattr(value, "__array__") else None
    if array is None or not (array.dtype.kind == "U" or np.can_cast(array.dtype, np.float64)):
        kind = type(value).__name__ if array is None else f"an array of {array.dtype}"
        raise TypeError(f"{where} is {kind}, not an array, number, text, list or dict")
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, also for a tensor that is on a GPU, has a gradient, or is in bfloat16."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    value = 0
    for name, array in sorted(arrays.items()):
        value = crc32(f"{name} {array.dtype.name} {array.shape}".encode(), value)
        value = crc32(array.reshape(-1).data, value)
    return np.array([value], np.uint32)
