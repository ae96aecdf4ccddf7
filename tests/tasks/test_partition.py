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
    assert len(set(shards.ravel()) & set(range(len(labels)))) == shards.size


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_shares_have_the_dirichlet_second_moment_until_a_class_runs_out(alpha):
    early = dirichlet(LABELS, 250, alpha, np.random.default_rng(1))[:, :100]
    c = counts(early)
    same_class = (c * (c - 1)).sum(axis=1).mean() / (100 * 99)  # estimates the sum of p²
    assert same_class == pytest.approx((alpha + 1) / (10 * alpha + 1), rel=0.06)


def test_iid_shards_look_like_the_whole():
    shards = partition.iid(50_000, np.full(16, 3125), np.random.default_rng(0))
    assert len(np.unique(shards)) == 50_000
    assert np.abs(counts(shards) / 3125 - 0.1).max() < 0.025
