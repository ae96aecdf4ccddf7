"""NumPy's .npy format, in which Flower sends arrays, read without trusting the sender.

`np.load` allocates whatever the header claims and hands the header to Python's parser. Here the
header must match one pattern, and the array is a view of the bytes, so nothing is allocated.
"""

import io
import math
import re
from functools import lru_cache
from typing import Literal

import numpy as np

_PREFIXES = {b"\x93NUMPY\x01\x00": 10, b"\x93NUMPY\x02\x00": 12, b"\x93NUMPY\x03\x00": 12}
_LONGEST_HEADER = 1024
_LENGTH = rb"(?:0|[1-9]\d{0,17})"
_HEADER = re.compile(
    rb"\{'descr': '(?P<descr>[^']*)', 'fortran_order': (?P<fortran>False|True), "
    rb"'shape': \((?P<shape>|%b,|%b(?:, %b){1,31})\)(?:, )?\} *\n" % (_LENGTH, _LENGTH, _LENGTH)
)
_REAL = re.compile(rb"[<>|](?:b1|[iu][1248]|f[248])")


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
    if end > _LONGEST_HEADER or end % 16:  # the kernels read in place, and need aligned values
        raise MalformedError("has an unreadable header")
    dtype, shape, order, size = _parse(data[start:end])
    if len(data) != end + size:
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


@lru_cache(maxsize=1024)  # honest replies repeat the model's own headers
def _parse(header: bytes) -> tuple[np.dtype, tuple[int, ...], Literal["C", "F"], int]:
    if not (match := _HEADER.fullmatch(header)):
        raise MalformedError("has an unreadable header")
    if not _REAL.fullmatch(match["descr"]):
        raise MalformedError("is not of a bool, integer, float16, float32 or float64 dtype")
    dtype = np.dtype(match["descr"].decode())
    shape = tuple(int(length) for length in match["shape"].split(b",") if length)
    if math.prod(max(length, 1) for length in shape) > 2**56:  # NumPy refuses these even if empty
        raise MalformedError("has an impossible shape")
    order: Literal["C", "F"] = "F" if match["fortran"] == b"True" else "C"
    return dtype, shape, order, math.prod(shape) * dtype.itemsize
