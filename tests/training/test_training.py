from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedro_flwr.models.builtin import MODELS, Residual
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.settings.schedule import paper_decay
from fedro_flwr.training.compiled import GroupTrainer
from fedro_flwr.training.examples import Examples, Pixels, Shard
from fedro_flwr.training.local import LocalSGD, descend, draw_batches, train, unpack_velocities
from fedro_flwr.training.stacked import (
    descend_stacked,
    is_plain,
    stack_parameters,
    stack_size_within,
    train_stacked,
    try_stacking,
)

SGD = LocalSGD(steps=3, batch_size=4, weight_decay=0.01, momentum=0.5)
KEYS = [(1, k) for k in range(3)]
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def shards(device="cpu", dtype=torch.float32):
    pixels = Pixels(
        torch.full((3,), 1 / 64, dtype=dtype), torch.full((3,), -2.0, dtype=dtype), True
    )
    x = torch.randint(256, (30, 8, 8, 3), dtype=torch.uint8)
    pool = Examples(x, torch.arange(30) % 4, pixels).to(torch.device(device))
    return [Shard(pool, indices) for indices in np.arange(30).reshape(3, 10)]


def test_the_steps_are_those_of_torchs_own_sgd():
    model, shard, sgd = MODELS["cnn"]((3, 8, 8), 4), shards()[0], replace(SGD, momentum=0)
    reference = deepcopy(model)
    optimiser = torch.optim.SGD(reference.parameters(), lr=0.1, weight_decay=0.01)
    for x, y in draw_batches([shard], sgd, KEYS[:1]):
        optimiser.zero_grad()
        nn.functional.cross_entropy(reference(x), y).backward()
        optimiser.step()
    trained = train(model, get_arrays(model), shard, sgd, 0.1, KEYS[0])
    for ours, theirs in zip(trained.arrays, get_arrays(reference), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_epoch_sees_each_example_once_and_a_full_batch_sees_all():
    shard = Shard(Examples(torch.arange(20.0), torch.arange(20)), np.arange(5, 17))
    epoch = [y.tolist() for _, y in draw_batches([shard], LocalSGD(3, 4), KEYS[:1])]
    assert sorted(np.ravel(epoch)) == list(range(5, 17))
    for size in (None, 1000):
        batches = draw_batches([shard], LocalSGD(2, size), KEYS[:1])
        assert [sorted(y.tolist()) for _, y in batches] == [list(range(5, 17))] * 2


def test_the_papers_schedule():
    assert [paper_decay(t, 8) for t in range(1, 9)] == [1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize("name", MODELS)
def test_stacked_training_equals_training_alone(name, device):
    model, clients = MODELS[name]((3, 8, 8), 4).double().to(device), shards(device, torch.float64)
    w = get_arrays(model)
    velocities = [None, *np.random.default_rng(0).normal(0, 0.01, (2, sum(a.size for a in w)))]
    try_stacking(model, clients[0], SGD)
    together = train_stacked(model, w, clients, SGD, 0.05, KEYS, velocities)
    assert_as_alone(together, model, w, clients, SGD, velocities)


def assert_as_alone(together, model, w, clients, sgd, velocities):
    for ours, shard, key, velocity in zip(together, clients, KEYS, velocities, strict=True):
        alone = train(model, w, shard, sgd, 0.05, key, velocity)
        assert ours.loss == pytest.approx(alone.loss)
        for a, b in zip(ours.arrays, alone.arrays, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-6 if sgd.optimizer == "adam" else 1e-9)
        if sgd.momentum:
            np.testing.assert_allclose(ours.velocity, alone.velocity, atol=1e-9)


def without_graph_breaks(step):
    torch.compiler.reset()
    return torch.compile(step, fullgraph=True, dynamic=False, backend="aot_eager")


ADAM = replace(SGD, optimizer="adam", momentum=0, proximal_mu=0.1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize(("name", "sgd"), [("mlp", ADAM), ("cnn", SGD), ("resnet20", SGD)])
def test_the_grouped_step_compiles_whole_and_equals_training_alone(name, sgd, device):
    """With a seat to spare, and in a second round, which must not remember the first."""
    model, clients = MODELS[name]((3, 8, 8), 4).double().to(device), shards(device, torch.float64)
    w = get_arrays(model)
    velocities = [None, *np.random.default_rng(0).normal(0, 0.01, (2, sum(a.size for a in w)))]
    trainer = GroupTrainer(model, clients[0].pool, 4, 4, sgd)
    trainer.speed_up(*[without_graph_breaks] * (device == "cpu"))
    trainer.train([2 * a for a in w], clients[:1], 0.3, KEYS[:1], velocities[2:])
    together = trainer.train(w, clients, 0.05, KEYS, velocities)
    assert_as_alone(together, model, w, clients, sgd, velocities)


@pytest.mark.parametrize("name", MODELS)
def test_the_grouped_step_is_in_bfloat16_and_channels_last(name):
    model, mixed, seen = MODELS[name]((3, 8, 8), 4), replace(SGD, mixed_precision=True), []

    def look(layer, _, output):
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.GroupNorm | Residual):
            seen.append((output.dtype, output.movedim(1, -1).is_contiguous()))

    with nn.modules.module.register_module_forward_hook(look):
        GroupTrainer(model, shards()[0].pool, 3, 4, mixed).step()
    assert set(seen) == {(torch.bfloat16, True)}


@pytest.mark.parametrize("sgd", [SGD, ADAM])
def test_the_compiled_step_never_reads_from_the_device(sgd):
    trainer = GroupTrainer(MODELS["cnn"]((3, 8, 8), 4), shards("meta")[0].pool, 3, 4, sgd)
    with pytest.raises(RuntimeError, match="meta"):  # which is how a read shows
        float(trainer._lr)
    trainer.speed_up(without_graph_breaks)


def test_a_stack_is_sized_by_what_an_example_takes():
    def size(side, batch):
        pool = Examples(torch.zeros(9, 3, side, side), torch.zeros(9))
        return stack_size_within(
            8e9, MODELS["resnet20"]((3, side, side), 4), Shard(pool, None), batch
        )

    assert size(32, 16) == 32
    assert size(224, 64) == 1
    assert 1 < size(64, 64) == size(128, 16) < 32


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(4), nn.Dropout(), Branches(), nn.Linear(4, 4).requires_grad_(False)]
)
def test_models_that_cannot_be_stacked_still_train(layer):
    model, shard = nn.Sequential(nn.Flatten(), nn.Linear(192, 4), layer), shards()[0]
    if is_plain(model):
        with pytest.raises(RuntimeError, match="vmap"):
            try_stacking(model, shard, SGD)
    w, state = get_arrays(model), torch.get_rng_state()
    first, again = (train(model, w, shard, SGD, 0.1, KEYS[0]).arrays[0] for _ in range(2))
    assert not np.array_equal(first, w[0])
    assert np.array_equal(first, again)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", MODELS)
def test_steps_stay_on_the_device_and_never_read_from_it(name):
    """A meta tensor has no values, so any wait for one, or mix with a CPU tensor, would raise."""
    model, clients = MODELS[name]((3, 8, 8), 4), shards("meta")
    w = get_arrays(model)
    parameters, sgd = list(model.to("meta").parameters()), replace(SGD, steps=1)
    momenta, batches = (
        unpack_velocities([None], parameters, sgd),
        draw_batches(clients[:1], sgd, KEYS[:1]),
    )
    assert descend(
        parameters, momenta, lambda x, y: sgd.loss(model(x), y), batches, sgd, 0.1
    ).is_meta

    stacks = stack_parameters(model, w, 3)
    momenta = unpack_velocities([None] * 3, list(stacks.values()), sgd)
    losses = descend_stacked(model, stacks, momenta, clients, sgd, 0.1, KEYS)
    assert (losses.device.type, losses.shape) == ("meta", (3,))


def test_mixed_precision_is_close_but_not_equal():
    model, shard = MODELS["mlp"]((3, 8, 8), 4), shards()[0]
    w = get_arrays(model)
    full, mixed = (
        train(model, w, shard, replace(SGD, mixed_precision=m), 0.01, KEYS[0])
        for m in (False, True)
    )
    assert mixed.arrays[0].dtype == np.float32
    assert 0 < np.abs(mixed.arrays[0] - full.arrays[0]).max() < 1e-2
