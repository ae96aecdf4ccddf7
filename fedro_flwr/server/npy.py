"""NumPy's .npy format, in which Flower sends arrays, read without trusting the sender.

`np.load` allocates whatever the header claims. Here the array is a view of the bytes, so nothing is
allocated, and only the header goes to NumPy's own parser.
"""

import io
import math
import warnings
from functools import lru_cache
from typing import Literal

import numpy as np

_PREFIXES = {b"\x93NUMPY\x01\x00": 10, b"\x93NUMPY\x02\x00": 12, b"\x93NUMPY\x03\x00": 12}
_LONGEST_HEADER = 10_000  # The same limit as in `np.load`.
_MOST_DIMENSIONS = 32


class MalformedError(ValueError):
    """A reply cannot be used. The message says why, and quotes no text from the reply."""


def encode(array: np.ndarray) -> bytes:
    """What `np.save` writes, made with one copy."""
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    values = np.ascontiguousarray(array.T if fortran else array)
    return b"".join((_header(array.dtype.str, fortran, array.shape), values.data))


def decode(data: bytes) -> np.ndarray:
    """A read-only view of the real numbers in `data`. Anything else raises MalformedError."""
    if not isinstance(data, bytes) or (start := _PREFIXES.get(data[:8])) is None:
        raise MalformedError("is not in .npy format")
    end = start + int.from_bytes(data[8:start], "little")
    if end - start > _LONGEST_HEADER:
        raise MalformedError("has an unreadable header")
    dtype, shape, order, size = _parse(data[start:end])
    if len(data) < end + size:
        raise MalformedError("is not as long as its header says")
    return np.ndarray(shape, dtype, data, end, order=order)


def view(sent: bytes | np.ndarray) -> np.ndarray:
    """The array in a reply, whether or not it has crossed a network."""
    return sent if isinstance(sent, np.ndarray) else decode(sent)


@lru_cache(maxsize=1024)
def _header(descr: str, fortran: bool, shape: tuple[int, ...]) -> bytes:
    out = io.BytesIO()
    fields = {"descr": descr, "fortran_order": fortran, "shape": shape}
    np.lib.format.write_array_header_1_0(out, fields)
    return out.getvalue()


@lru_cache(maxsize=1024)  # Honest replies repeat the model's own headers.
def _parse(header: bytes) -> tuple[np.dtype, tuple[int, ...], Literal["C", "F"], int]:
    stream = io.BytesIO(len(header).to_bytes(4, "little") + header)
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of headers from Python 2.
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    except Exception:  # The parser evaluates a literal, which can fail in many ways.
        raise MalformedError("has an unreadable header") from None
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise MalformedError("is not of a bool, integer, float16, float32 or float64 dtype")
    shape = tuple(map(int, shape))
    # NumPy refuses a huge shape even if the array is empty.
    volume = math.prod(max(length, 1) for length in shape)
    if volume > 2**56 or len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0:
        raise MalformedError("has an impossible shape")
    order: Literal["C", "F"] = "F" if fortran else "C"
    return dtype, shape, order, math.prod(shape) * dtype.itemsize
