"""The server's model w: the standard that replies are held to, and the mould of the next model."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from fedro_flwr._util.resident import ResidentReply
from fedro_flwr.aggregators.engine.cpu import ArraySource, flat_slice
from fedro_flwr.aggregators.engine.source import Source
from fedro_flwr.errors import UsageError
from fedro_flwr.server.npy import MalformedError, encode, view

Tensors: TypeAlias = Mapping[str, bytes]
"""A model as it travels: each array's name, and its .npy bytes."""

Arrays: TypeAlias = dict[str, np.ndarray]

Received: TypeAlias = Mapping[str, np.ndarray]
"""A reply's arrays. In a simulation they may lie on a GPU, and reading one then fetches it."""

Sent: TypeAlias = Mapping[str, bytes | np.ndarray]
"""A reply's model: as it travels, or as arrays from an attacker who tries a reply."""

_WINDOW = 2**18  # The number of values that are stacked at a time for a median.
_GLANCE = 64  # Ordinary weights have a negative value among this many first values.
_TREES = "boosted trees, as of XGBoost, cannot be averaged, so keep Flower's strategy for them"


class ServerModel:
    """The rule sees the float arrays as one vector. Other arrays take a per-coordinate median."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.floats = [name for name, w in arrays.items() if w.dtype.kind == "f" and w.size]
        self._others = arrays.keys() - self.floats

    @property
    def d(self) -> int:
        return sum(self.arrays[name].size for name in self.floats)

    def only(self, names: Sequence[str]) -> "ServerModel":
        return ServerModel({name: self.arrays[name] for name in names})

    def read(self, tensors: Sent) -> Received:
        """Views of a reply's arrays, if they fit this model. Only NaN and infinity may remain."""
        if len(tensors) != len(self.arrays):
            raise MalformedError(f"has {len(tensors)} arrays, not {len(self.arrays)}")
        if isinstance(tensors, ResidentReply) and _layout(tensors.like) == _layout(self.arrays):
            return tensors
        arrays = {}
        for name, w in self.arrays.items():
            try:
                if name not in tensors:
                    raise MalformedError("is missing")
                arrays[name] = x = view(tensors[name])
                if x.shape != w.shape:
                    raise MalformedError(f"has shape {x.shape}, not {w.shape}")
                if x.dtype != w.dtype:
                    _check_conversion(x, w)
            except MalformedError as error:
                raise MalformedError(f"array {name!r} {error}") from None
        return arrays

    def not_finite(self, arrays: Received) -> str | None:
        """The first array that holds NaN or an infinity, unless it is just as in this model."""
        pairs = ((name, arrays[name], self.arrays[name]) for name in self.floats)
        return next((k for k, x, w in pairs if not (fits(x, w.dtype) or _same(x, w))), None)

    def broken(self, apart_from: Collection[str]) -> str | None:
        """The first array of this model that holds NaN or an infinity."""
        own = ((name, self.arrays[name]) for name in self.floats if name not in apart_from)
        return next((name for name, w in own if not fits(w, w.dtype)), None)

    def source(
        self, replies: Sequence[Received], hidden: Collection[str] = (), aside: Collection[str] = ()
    ) -> Source:
        """The replies' float arrays as a rule's rows, read where they lie.

        In the `hidden` arrays, every row is the same as w, and finite. Those `aside` change by
        other means than training's steps, so sketches leave them out.
        """
        own = {name: self.arrays[name] for name in self.floats if name in hidden}
        same = {k: w if fits(w, w.dtype) else np.zeros(w.shape, w.dtype) for k, w in own.items()}
        w = {k: same.get(k, self.arrays[k]) for k in self.floats}
        dtype = np.dtype(np.float64 if any(x.itemsize == 8 for x in w.values()) else np.float32)

        def on_host(models: Sequence[Received]) -> ArraySource:
            rows = [[same[k] if k in same else each[k] for k in w] for each in models]
            return ArraySource(rows, [*w.values()], dtype, _places(w, hidden), _places(w, aside))

        if not any(isinstance(reply, ResidentReply) for reply in replies):
            return on_host(replies)
        from fedro_flwr.aggregators.engine.resident import (
            ResidentSource,  # A real server has no torch.
        )

        return ResidentSource(replies, w, hidden, aside, on_host([w]))

    def medians(self, replies: Sequence[Received]) -> Arrays:
        """The next values of the arrays that are not floats."""
        return {k: median([x[k] for x in replies], self.arrays[k].dtype) for k in self._others}

    def unflatten(self, flat: np.ndarray, settled: Arrays) -> Arrays:
        """A whole model from a rule's vector, which it takes over, and the `settled` arrays."""
        arrays, start = {}, 0
        for name, w in self.arrays.items():
            if name in self._others:
                arrays[name] = settled[name].copy()
            else:
                values, start = flat[start : start + w.size].reshape(w.shape), start + w.size
                if name in settled:
                    values[...] = settled[name]
                arrays[name] = values.astype(w.dtype, copy=False)
        return arrays

    def keep_signs(self, arrays: Arrays, replies: Sequence[Received], honest: int) -> None:
        """Where an array is never negative in w and in `honest` replies, make it so in `arrays`.

        One negative variance or second moment costs an attacker almost no distance, and makes
        every output NaN. It is replaced by the median of all replies: among only the non-negative
        ones, attackers could be the majority.
        """
        for name in self.floats:
            x, w = arrays[name], self.arrays[name]
            if flat_slice(w, 0, _GLANCE).min() >= 0 and x.min() < 0 <= w.min():
                column = [reply[name] for reply in replies]
                if sum(values.min() >= 0 for values in column) >= honest:
                    np.copyto(x, median(column, x.dtype), where=x < 0)


def decode_model(tensors: Sent) -> Arrays:
    """Decode the server's own model. A fault in it is a UsageError, for the operator to mend."""
    if not tensors:
        raise UsageError(f"the server's model has no arrays: give it a starting model ({_TREES})")
    if all(map(_holds_trees, tensors.values())):
        raise UsageError(f"the server's model is a string of bytes, and no weights: {_TREES}")
    arrays = {}
    for name, data in tensors.items():
        try:
            arrays[name] = view(data)
        except MalformedError as error:
            raise UsageError(
                f"array {name!r} of the server's model {error}; send NumPy arrays of real "
                "numbers: on the server and the clients, convert bfloat16 to float32, and split a "
                "complex array into its real and imaginary parts"
            ) from None
    return arrays


def encode_model(arrays: Arrays) -> Tensors:
    return {name: encode(array) for name, array in arrays.items()}


def _holds_trees(sent: bytes | np.ndarray) -> bool:
    """Whether the data are boosted trees: empty, JSON or binary JSON, bare or in a byte array."""
    with suppress(MalformedError):
        x = view(sent)
        return x.dtype == np.uint8 and x.ndim == 1 and x[:2].tobytes() in (b"", b'{"', b"{L")
    return isinstance(sent, bytes) and sent[:1] in (b"", b"{")


def _places(names: Collection[str], among: Collection[str]) -> frozenset[int]:
    return frozenset(k for k, name in enumerate(names) if name in among)


def _layout(arrays: Arrays) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    return [(name, x.shape, x.dtype) for name, x in arrays.items()]


def _check_conversion(x: np.ndarray, w: np.ndarray) -> None:
    if not fits(x, w.dtype) and not _same(x, w):
        raise MalformedError(f"has values that are not finite in {w.dtype}")
    if x.dtype.kind == "f" and w.dtype.kind != "f" and (x != x.round()).any():
        raise MalformedError(f"has fractions, but the server's is {w.dtype} and would lose them")


def _same(x: np.ndarray, w: np.ndarray) -> bool:
    return np.array_equal(x, w, equal_nan=True)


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
