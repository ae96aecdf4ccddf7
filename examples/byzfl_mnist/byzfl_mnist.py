"""The model, partition and attacks of the MNIST experiment in ByzFL's documentation."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import torch
from datasets import Dataset
from flwr_datasets.partitioner import Partitioner
from torch import nn

from fedro_flwr.aggregators import aggregate, make_rule

HONEST, EXAMPLES = 10, 48_000
MAX_NORM = 0.2  # they clip a momentum to 2, and an update is the momentum times lr = 0.1
DEFENCE = make_rule("cwtm", pre=["clip", "nnm"], max_norm=MAX_NORM)


def model(classes: int) -> nn.Module:
    """431,080 parameters. ReLU and the maximum commute, so pooling first saves work."""
    layers: list[nn.Module] = []
    for before, after in ((1, 20), (20, 50)):
        layers += [nn.Conv2d(before, after, 5), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


class SortedAmongTheHonest(Partitioner):
    """Unlike `partition=sorted`, it leaves no labels to the attackers, who never train."""

    def __init__(self, num_partitions: int) -> None:
        super().__init__()
        self._clients = num_partitions

    @property
    def num_partitions(self) -> int:
        return self._clients

    @cached_property
    def _sorted(self) -> Dataset:
        chosen = self.dataset.shuffle(seed=0).select(range(EXAMPLES))
        return chosen.select(np.argsort(chosen["label"][:], kind="stable"))

    def load_partition(self, partition_id: int) -> Dataset:
        return self._sorted.shard(HONEST, partition_id % HONEST, contiguous=True)


def optimal_ipm(honest: np.ndarray, *, f: int) -> np.ndarray:
    mean = honest.mean(axis=0)
    harm, clipped = _harm(honest, f, lambda tau: -tau * mean), MAX_NORM / np.linalg.norm(mean)
    return -_search(lambda tau: harm(min(tau, clipped))) * mean  # beyond that, all are alike


def optimal_alie(honest: np.ndarray, *, f: int) -> np.ndarray:
    mean, deviation = honest.mean(axis=0), honest.std(axis=0, ddof=1)

    def update(tau: float) -> np.ndarray:
        return mean - tau * deviation  # they add it to a gradient, which points the other way

    return update(_search(_harm(honest, f, update)))


def _harm(
    honest: np.ndarray, f: int, update: Callable[[float], np.ndarray]
) -> Callable[[float], float]:
    """How far the published defence ends from the honest mean, for a value of τ."""
    rows, mean = np.concatenate([honest, honest[:f]]), honest.mean(axis=0)

    @cache
    def harm(tau: float) -> float:
        rows[len(honest) :] = update(tau)
        return float(np.linalg.norm(aggregate(rows, DEFENCE, f) - mean))

    return harm


def _search(harm: Callable[[float], float]) -> float:
    """Twenty trials. The step doubles until one fails, and from then on it shrinks."""
    best, step, growing = 0.0, 10.0, True
    for _ in range(19):
        better = harm(best + step) > harm(best)
        best, growing = best + step * better, growing and better
        step *= 2 if growing else 0.8
    return best
