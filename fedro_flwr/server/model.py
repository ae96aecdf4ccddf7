"""The server's model w: the standard that replies are held to, and the mould of the next model."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from fedro_flwr.aggregators.cpu import ArraySource, flat_slice
from fedro_flwr.errors import UsageError
from fedro_flwr.server.npy import MalformedError, encode, view

Tensors: TypeAlias = Mapping[str, bytes]
"""A model as it travels: each array's name, and its .npy bytes."""

Arrays: TypeAlias = dict[str, np.ndarray]

Sent: TypeAlias = Mapping[str, bytes | np.ndarray]
"""A reply's model: as it travels, or as arrays from an attacker who tries a reply."""

_WINDOW = 2**18  # values stacked at a time for a median


class Model:
    """The rule sees the float arrays as one vector. The others take a per-coordinate median."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.floats = [name for name, w in arrays.items() if w.dtype.kind == "f" and w.size]
        self._others = arrays.keys() - self.floats

    @property
    def d(self) -> int:
        return sum(self.arrays[name].size for name in self.floats)

    def read(self, tensors: Sent) -> Arrays:
        """Views of a reply's arrays, if they fit this model. Only NaN and infinity may remain."""
        if len(tensors) != len(self.arrays):
            raise MalformedError(f"has {len(tensors)} arrays, not {len(self.arrays)}")
        arrays = {}
        for name, w in self.arrays.items():
            try:
                if name not in tensors:
                    raise MalformedError("is missing")
                arrays[name] = x = view(tensors[name])
                if x.shape != w.shape:
                    raise MalformedError(f"has shape {x.shape}, not {w.shape}")
                if x.dtype != w.dtype and not fits(x, w.dtype):
                    raise MalformedError(f"has values that are not finite in {w.dtype}")
            except MalformedError as error:
                raise MalformedError(f"array {name!r} {error}") from None
        return arrays

    def not_finite(self, arrays: Arrays) -> str | None:
        """The name of the first array that holds NaN or an infinity."""
        return next((k for k in self.floats if not fits(arrays[k], self.arrays[k].dtype)), None)

    def source(self, replies: Sequence[Arrays]) -> ArraySource:
        """The replies' float arrays as a rule's rows, read where they lie."""
        *rows, w = ([arrays[name] for name in self.floats] for arrays in [*replies, self.arrays])
        double = any(array.itemsize == 8 for array in w)
        return ArraySource(rows, w, np.dtype(np.float64 if double else np.float32))

    def medians(self, replies: Sequence[Arrays]) -> Arrays:
        """The arrays that the rule does not see."""
        return {k: median([x[k] for x in replies], self.arrays[k].dtype) for k in self._others}

    def unflatten(self, flat: np.ndarray, others: Arrays) -> Arrays:
        """A whole model from a rule's vector and the other arrays."""
        arrays, start = {}, 0
        for name, w in self.arrays.items():
            if name in others:
                arrays[name] = others[name].copy()
            else:
                values, start = flat[start : start + w.size], start + w.size
                arrays[name] = values.reshape(w.shape).astype(w.dtype, copy=False)
        return arrays

    def protect_variances(self, arrays: Arrays, replies: Sequence[Arrays], honest: int) -> None:
        """Where a vector is never negative in w and in `honest` replies, make it so in `arrays`.

        One negative running variance costs an attacker almost no distance, and makes every output
        NaN. It is replaced by the median of all replies: among only the non-negative ones,
        attackers could be the majority.
        """
        for name in self.floats:
            x, w = arrays[name], self.arrays[name]
            if x.ndim == 1 and x.min() < 0 <= w.min() and w.any():
                column = [reply[name] for reply in replies]
                if sum(values.min() >= 0 for values in column) >= honest:
                    np.copyto(x, median(column, x.dtype), where=x < 0)

    def restore(self, tensors: Tensors, aggregate: Tensors) -> Tensors:
        """Give another strategy's output this model's dtypes, and the aggregate's integers."""
        merged = {k: aggregate[k] if k in self._others else data for k, data in tensors.items()}
        try:
            arrays = self.read(merged)
        except MalformedError:
            return tensors  # that strategy has made a different model, which is its business
        return {
            k: merged[k] if arrays[k].dtype == w.dtype else encode(arrays[k].astype(w.dtype))
            for k, w in self.arrays.items()
        }


def decode_model(tensors: Sent) -> Arrays:
    """The server's own model, so a fault in it is the operator's to mend."""
    if not tensors:
        raise UsageError("the server's model has no arrays; give the strategy a starting model")
    arrays = {}
    for name, data in tensors.items():
        try:
            arrays[name] = view(data)
        except MalformedError as error:
            raise UsageError(
                f"array {name!r} of the server's model {error}; send NumPy arrays of real "
                "numbers, and convert bfloat16 to float32 on the server and the clients"
            ) from None
    return arrays


def encode_model(arrays: Arrays) -> Tensors:
    return {name: encode(array) for name, array in arrays.items()}


def fits(x: np.ndarray, dtype: np.dtype) -> bool:
    """Whether every value of x is finite in `dtype`."""
    if not x.size:
        return True
    if dtype.kind == "f":
        high = float(np.finfo(dtype).max)
        low = -high
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        return bool(low <= x.min().item() and x.max().item() <= high)


def median(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Per coordinate, the median in `dtype`: for an even count, the lower of the middle two."""
    out, middle = np.empty(arrays[0].size, dtype), (len(arrays) - 1) // 2
    width = 1 + _WINDOW // len(arrays)
    for start in range(0, out.size, width):
        pieces = [flat_slice(x, start, width) for x in arrays]
        window = np.stack(pieces, axis=1, dtype=dtype, casting="unsafe")
        out[start : start + width] = np.sort(window)[:, middle]
    return out.reshape(arrays[0].shape)
