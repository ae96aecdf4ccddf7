"""examples/byzfl_mnist is the experiment that it says it is."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from numpy.testing import assert_allclose

from benchmarks.peers import load
from fedro_flwr import aggregate

LR = 0.1


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "byzfl_mnist")
    return import_module("byzfl_mnist")


@pytest.mark.skipif(not find_spec("byzfl"), reason="pip install --no-deps byzfl")
@pytest.mark.parametrize("f", [1, 4])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("optimal_ipm", "Optimal_InnerProductManipulation"),
        ("optimal_alie", "Optimal_ALittleIsEnough"),
    ],
)
def test_an_attacked_step_is_the_one_that_byzfl_takes(example, ours, theirs, f):
    rules, rng = load("byzfl.aggregators"), np.random.default_rng(f)
    steps = [rules.Clipping(2.0), rules.NNM(f), rules.TrMean(f)]
    for scale in (0.05, 0.2, 1.0):  # from none of the honest rows clipped, to all
        momenta = scale * (rng.standard_normal((10, 30)) + 0.5)
        lie = getattr(load("byzfl.attacks"), theirs)(steps[-1], steps[:-1], f)(momenta)
        expected = np.vstack([momenta, *[lie] * f])
        for step in steps:
            expected = step(expected)

        updates = -LR * momenta
        rows = np.vstack([updates, *[getattr(example, ours)(updates, f=f)] * f])
        assert_allclose(aggregate(rows, example.DEFENCE, f), -LR * expected, atol=1e-9)


def test_the_honest_clients_share_the_sorted_labels(example):
    partitioner = example.SortedAmongTheHonest(14)
    partitioner.dataset = Dataset.from_dict({"label": np.arange(60_000) % 10})
    shards = [partitioner.load_partition(k).to_dict()["label"] for k in range(10)]
    assert {*map(len, shards)} == {4800}
    assert [np.bincount(shard).argmax() for shard in shards] == [*range(10)]


def test_the_model_has_the_published_size(example):
    model = example.model(10)
    assert sum(p.numel() for p in model.parameters()) == 431_080
    assert model(torch.zeros(2, 1, 28, 28)).shape == (2, 10)
