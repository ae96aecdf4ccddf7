"""Unequal and natural clients, today's optimisers, and what the average hides."""

import numpy as np
import pytest
import torch
from flwr_datasets.partitioner import PathologicalPartitioner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from safetensors.numpy import load
from sklearn.metrics import balanced_accuracy_score, recall_score
from torch import nn

from fedro_flwr._util.flat import flatten
from fedro_flwr.clients import HonestClient
from fedro_flwr.compose.app import compose
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task
from fedro_flwr.store.layout import MODEL
from fedro_flwr.tasks import partition
from fedro_flwr.training.prediction import predict
from tests.simulation.running import run_in, settings, simulate

CALM = {"n": 5, "f": 0, "fhat": 0, "attack": "none", "strategy": "mean"}


@given(st.integers(1, 30), st.integers(30, 300), st.integers(0, 99))
def test_unequal_shards_have_their_sizes_and_share_nothing(n, count, seed):
    rng = np.random.default_rng(seed)
    sizes, labels = partition.lognormal_sizes(count, n, rng), rng.integers(5, size=count)
    assert sizes.min() >= 1
    assert count - n <= sizes.sum() <= count
    stretches = partition.by_label(labels, sizes, rng)
    for shards in (
        stretches,
        partition.iid(count, sizes, rng),
        partition.dirichlet_in_turns(labels, sizes, 0.1, rng),
    ):
        assert [*map(len, shards)] == sizes.tolist()
        assert len(np.unique(np.concatenate(shards))) == sizes.sum()
    assert sum(np.ptp(labels[each]) for each in stretches) <= 4


def test_a_partitioner_of_flower_datasets_deals_the_examples():
    path = f"partition=flwr_datasets.partitioner.{PathologicalPartitioner.__name__}"
    task = build_task(compose([path, "partition.num_classes_per_partition=3"]))
    assert [len(shard.examples().y.unique()) for shard in task.shards] == [3] * 16
    with pytest.raises(UsageError, match="num_classes_per_partition"):
        build_task(compose([path]))


def first_round(**given):
    """w, each client's model after round 1, the task, and the server's next model."""
    chosen = settings(**CALM | given)
    w = get_arrays((task := build_task(chosen)).model)
    trained = LocalEngine(chosen).train(1, w, [*map(Order, range(chosen.n))])
    after = load(simulate(**CALM | given, rounds=1).model)
    models = np.array([flatten(each.arrays) for each in trained])
    return flatten(w), models, task, flatten([after[name] for name in task.travelling])


def test_weights_by_size_give_fedavg():
    _, models, task, after = first_round(sizes="lognormal", weights="size")
    sizes = [len(shard.indices) for shard in task.shards]
    assert max(sizes) > 3 * min(sizes)
    assert_allclose(after, np.average(models, axis=0, weights=sizes), atol=1e-6)


def test_the_servers_optimisers_take_their_first_step_by_the_book():
    w, models, _, after = first_round(server="avgm", server_lr=2.0)
    update = models.mean(axis=0) - w
    assert_allclose(after, w + 2 * update, atol=1e-6)
    yogi = 0.01 * 0.1 * update / (0.1 * np.abs(update) + 1e-3)
    assert_allclose(first_round(server="yogi")[3], w + yogi, atol=1e-6)


@pytest.mark.parametrize("server", ["avgm", "adam", "yogi"])
def test_todays_training_resumes_to_the_bit(server, tmp_path):
    given = {"optimizer": "adam", "proximal_mu": 0.1, "sizes": "lognormal", "weights": "size"}
    chosen = settings(n=5, f=1, fhat=1, server=server, rounds=4, checkpoint_seconds=0.0, **given)
    run_in(tmp_path / "broken", chosen, stop_after=2)
    broken, whole = (run_in(tmp_path / name, chosen) for name in ("broken", "whole"))
    assert (broken.path / MODEL).read_bytes() == (whole.path / MODEL).read_bytes()
    assert broken.result["client_influence"] == whole.result["client_influence"]


@pytest.mark.parametrize(("name", "kind"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)])
def test_a_client_honours_fedprox_as_torch_would(name, kind):
    x, y, model = torch.randn(20, 4), torch.arange(20) % 3, nn.Linear(4, 3)
    w, anchors = get_arrays(model), [p.detach().clone() for p in model.parameters()]
    optimiser = kind(model.parameters(), lr=0.1)
    for _ in range(5):
        optimiser.zero_grad()
        away = sum((p - a).square().sum() for p, a in zip(model.parameters(), anchors, strict=True))
        (nn.functional.cross_entropy(model(x), y) + 2.0 / 2 * away).backward()
        optimiser.step()
    client = HonestClient(nn.Linear(4, 3), (x, y), batch_size=None, optimizer=name)
    for key in ("proximal_mu", "proximal-mu"):
        assert_allclose(
            flatten(client.fit(w, {key: 2.0})[0]), flatten(get_arrays(model)), atol=1e-5
        )


def test_adam_and_fedprox_are_the_same_stacked_and_alone():
    given = {"optimizer": "adam", "proximal_mu": 1.0, "lr": 1e-3}
    stacked, alone = (first_round(stack=stack, **given)[1] for stack in (True, False))
    assert np.abs(stacked - alone).mean() < 1e-7


def test_accuracy_by_class_and_by_client():
    task = build_task(settings(alpha=0.1))
    measured, summary = task.evaluate(), task.summary()
    y, predicted = task.test.y, predict(task.model, task.test).argmax(1)
    recalls, counts = recall_score(y, predicted, average=None), np.array(summary["class_counts"])
    assert measured["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y, predicted))
    assert summary["class_accuracy"] == pytest.approx(recalls)
    assert summary["client_accuracy"] == pytest.approx(counts @ recalls / counts.sum(1))
    assert measured["worst_client_accuracy"] == min(summary["client_accuracy"][:12])


def test_the_backdoor_succeeds_against_the_mean_and_spares_its_accuracy():
    given = {"strategy": "mean", "attack": "backdoor", "n": 8, "f": 1, "fhat": 1, "rounds": 30}
    attacked = simulate(**given, eval_every=30, lr=0.03).result
    assert attacked["attack_success"] > 0.9
    assert attacked["accuracy"] > 0.85
    assert simulate(**given, eval_every=30, lr=0.03, attack_start=99).result["attack_success"] < 0.3
