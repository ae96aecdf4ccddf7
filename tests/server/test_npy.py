import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedro_flwr.server.model import ServerModel
from fedro_flwr.server.npy import MalformedError, decode, encode
from tests.strategies.federation import save

dtypes = hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.unsigned_integer_dtypes()
shapes = hnp.array_shapes(min_dims=0, min_side=0, max_side=4)
arrays = hnp.arrays(dtypes | hnp.floating_dtypes(), shapes)
W = np.ones((2, 3), np.float32)


def npy(descr="'<f4'", order="False", shape="(2, 3)", body=bytes(24), width=118):
    header = f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}"
    text = header.ljust(width - 1).encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + body


def read_or_reject(data):
    try:
        (array,) = ServerModel({"w": W}).read({"w": data}).values()
    except MalformedError as error:
        assert str(error).isprintable()
    else:
        assert array.shape == W.shape
        np.testing.assert_array_equal(array, np.load(io.BytesIO(data)), strict=True)


@given(arrays, st.sampled_from([lambda x: x, np.transpose, lambda x: x[::2] if x.ndim else x]))
def test_agrees_with_numpy(array, view):
    array = view(array)
    assert encode(array) == save(array)
    np.testing.assert_array_equal(decode(save(array)), array, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_version_in_place(version):
    out = io.BytesIO()
    np.lib.format.write_array(out, W, version)
    data = out.getvalue()
    assert np.array_equal(decode(data), W)
    assert np.shares_memory(decode(data), np.frombuffer(data, np.uint8))


@settings(max_examples=200)
@given(st.sampled_from([0, 8, 10, 60, 128]), st.binary(max_size=200))
def test_any_bytes_are_read_or_rejected(prefix, tail):
    read_or_reject(save(W)[:prefix] + tail)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, 151), st.binary(max_size=2), st.integers(0, 2)), max_size=3)
)
def test_any_damage_is_read_or_rejected(edits):
    data = bytearray(save(W))
    for at, new, cut in edits:
        data[at : at + cut] = new
    read_or_reject(bytes(data))


@settings(max_examples=200)
@given(
    st.from_regex(r"'[<>|=]?[a-zA-Z]\d{0,2}'", fullmatch=True) | st.just("'<f4'"),
    st.sampled_from(["True", "False", "1"]),
    st.lists(st.integers(-1, 3) | st.integers(0, 2**70), max_size=4).map(tuple) | st.just((2, 3)),
    st.sampled_from([0, 6, 12, 24, 48]),
)
def test_any_header_is_read_or_rejected(descr, order, shape, size):
    read_or_reject(npy(descr, order, shape, bytes(size), width=246))


@pytest.mark.parametrize(
    "data",
    [
        npy(shape="(1000000, 1000000)"),
        npy(shape=(0, 10**17, 10**17), body=b""),
        npy(shape="(" * 400, width=502),
        npy(shape="(02, 3)"),
        npy(descr="'|O'"),
        npy(descr="[('a', '<f4')]"),
        npy(width=60_006),
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
        None,
    ],
    ids=lambda data: "",
)
def test_rejects_without_allocating(data):
    tracemalloc.start()
    try:
        with pytest.raises(MalformedError):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("data", [npy(width=119), npy() + b"x"], ids=["unaligned", "trailing"])
def test_reads_what_numpy_reads(data):
    np.testing.assert_array_equal(decode(data), np.load(io.BytesIO(data)), strict=True)
