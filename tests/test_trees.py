import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedro_flwr._util import trees

dtypes = hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.floating_dtypes()
arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | arrays
keys = st.text().filter(lambda key: not key.startswith("\0"))
any_tree = st.recursive(
    leaves | arrays.map(np.transpose) | st.just(np.array(["a", "bé"])),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@settings(max_examples=200)
@given(any_tree)
def test_what_is_loaded_is_what_a_copy_would_be(tree):
    copy = trees.copy(tree)
    assert repr(trees.load(trees.save(copy))) == repr(copy)
    np.testing.assert_equal(copy, tree)


def test_no_byte_can_change_unnoticed():
    tree = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "round": 7}
    data = trees.save(tree)
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(trees.DamagedError):
                trees.load(damaged)


def test_a_copy_shares_nothing_and_takes_tensors():
    array = np.ones(2)
    copy = trees.copy({"a": array, "t": torch.ones(2, dtype=torch.bfloat16, requires_grad=True)})
    assert not np.shares_memory(copy["a"], array)
    np.testing.assert_array_equal(copy["t"], np.float32([1, 1]), strict=True)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": [{1, 2}]}, r"state\['a'\]\[0\] is set"),
        ({3: 1.0}, "key 3"),
        ({"a": np.array([None])}, "an array of object"),
        ({"a": np.ones(1, complex)}, "an array of complex128"),
    ],
)
def test_what_cannot_be_stored_is_named(tree, message):
    with pytest.raises(TypeError, match=message):
        trees.copy(tree)
