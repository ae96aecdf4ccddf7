import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedro_flwr.tasks import partition

LABELS = np.arange(50_000) % 10


def dirichlet(labels, n, alpha, rng):
    return np.array(partition.dirichlet(labels, partition.equal_sizes(len(labels), n), alpha, rng))


def counts(shards, labels=LABELS):
    return np.array([np.bincount(labels[shard], minlength=10) for shard in shards])


@pytest.mark.parametrize("alpha", [0.001, 0.1, 100])
@pytest.mark.parametrize("n", [16, 100])
def test_shards_are_equal_and_no_index_comes_twice(n, alpha):
    shards = dirichlet(LABELS, n, alpha, np.random.default_rng(0))
    assert shards.shape == (n, 50_000 // n)
    assert len(np.unique(shards)) == shards.size


@given(
    st.lists(st.integers(0, 6), min_size=5, max_size=60), st.integers(1, 5), st.floats(1e-4, 1e3)
)
def test_any_labels_can_be_split(labels, n, alpha):
    shards = dirichlet(np.array(labels), n, alpha, np.random.default_rng(0))
    assert shards.shape == (n, len(labels) // n)
    assert set(shards.ravel()) <= set(range(len(labels)))
    if n == 1 or n >= len(set(labels)):
        assert len(set(shards.ravel())) == shards.size


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
@pytest.mark.parametrize("n", [5, 16, 100])
def test_the_largest_class_is_the_dirichlets_own_in_every_place(n, alpha):
    labels, rng = LABELS[:5000], np.random.default_rng(0)
    expected = rng.dirichlet([alpha] * 10, 100_000).max(axis=1).mean()
    draws = (counts(dirichlet(labels, n, alpha, rng)) for _ in range(4000 // n))
    largest = np.array([each.max(axis=1) / each.sum(axis=1) for each in draws])
    for places in (largest, largest[:, : n // 4], largest[:, -(n // 4) :]):
        assert places.mean() == pytest.approx(expected, abs=0.03)


def test_examples_repeat_only_where_a_share_is_more_than_its_class():
    shards = dirichlet(LABELS, 5, 0.001, np.random.default_rng(0))
    assert [len(np.unique(shard)) for shard in shards] == [5000] * 5


def test_a_giant_takes_what_the_others_leave_and_nothing_repeats():
    sizes = partition.giant_sizes(len(LABELS), 5)
    shards = partition.dirichlet(LABELS, sizes, 0.1, np.random.default_rng(0))
    assert [*map(len, shards)] == sizes.tolist()
    assert len(np.unique(np.concatenate(shards))) == sizes.sum()


def test_a_large_alpha_shares_out_a_rare_class_evenly():
    labels = (np.arange(3200) < 160).astype(int)
    rare = labels[dirichlet(labels, 16, 1000, np.random.default_rng(0))].sum(axis=1)
    assert 8 <= rare.min() <= rare.max() <= 12


def test_iid_shards_look_like_the_whole():
    shards = partition.iid(50_000, np.full(16, 3125), np.random.default_rng(0))
    assert len(np.unique(shards)) == 50_000
    assert np.abs(counts(shards) / 3125 - 0.1).max() < 0.025
