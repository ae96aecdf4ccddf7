"""Many clients' local training as one computation: the same steps, with a leading client axis."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedro_flwr.tasks.examples import Shard
from fedro_flwr.tasks.parameters import get_arrays, to_array, to_tensor
from fedro_flwr.tasks.training import (
    LocalSGD,
    Trained,
    descend,
    draw_batches,
    pack_velocities,
    unpack_velocities,
)


def train_stacked(
    model: nn.Module,
    w: Sequence[np.ndarray],
    shards: Sequence[Shard],
    sgd: LocalSGD,
    lr: float,
    keys: Sequence[tuple[int, int]],
    velocities: Sequence[np.ndarray | None],
) -> list[Trained]:
    """What `train` gives for each client, within rounding. They share a pool and a batch size."""
    count = len(shards)
    stacks = stack_parameters(model, w, count)
    momenta = unpack_velocities(velocities, list(stacks.values()), sgd)
    losses = descend_stacked(model, stacks, momenta, shards, sgd, lr, keys).tolist()
    arrays = [to_array(stack) for stack in stacks.values()]
    return [
        Trained([array[k, ...] for array in arrays], losses[k], velocity)
        for k, velocity in enumerate(pack_velocities(momenta, count))
    ]


def stack_parameters(model: nn.Module, w: Sequence[np.ndarray], count: int) -> dict[str, Tensor]:
    stacks = {}
    for (name, parameter), array in zip(model.named_parameters(), w, strict=True):
        # A linear layer's gradient comes out transposed; a step is faster if the weights are too.
        layout = (lambda t: t.mT) if array.ndim == 2 else (lambda t: t)
        one = layout(to_tensor(array).to(parameter)).contiguous()
        stacks[name] = layout(torch.stack([one] * count)).requires_grad_()
    return stacks


def descend_stacked(
    model: nn.Module,
    stacks: dict[str, Tensor],
    momenta: list[Tensor],
    shards: Sequence[Shard],
    sgd: LocalSGD,
    lr: float,
    keys: Sequence[tuple[int, int]],
) -> Tensor:
    """The part of `train_stacked` that runs on the device."""
    model.train()
    each = vmap(lambda parameters, x, y: sgd.loss(functional_call(model, parameters, x), y))

    def losses(x: Tensor, y: Tensor) -> Tensor:
        return each(stacks, x.unflatten(0, (len(shards), -1)), y.unflatten(0, (len(shards), -1)))

    return descend(list(stacks.values()), momenta, losses, draw_batches(shards, sgd, keys), sgd, lr)


def can_stack(model: nn.Module, shard: Shard, sgd: LocalSGD) -> bool:
    """Not with buffers, frozen or shared weights, dropout, or branches that depend on the data."""
    if [n for n, p in model.named_parameters() if p.requires_grad] != list(model.state_dict()):
        return False
    trial = replace(sgd, steps=1, batch_size=2)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")  # vmap would loop
            pair = [shard] * 2, trial, 0.0, [(0, 0)] * 2, [None] * 2
            train_stacked(deepcopy(model), get_arrays(model), *pair)
    except Exception:  # if the model itself is at fault, training it alone will say how
        return False
    return True


def stack_size(model: nn.Module, device: torch.device, batch: int, forced: bool) -> int:
    """How many clients to train at once.

    A GPU needs the work. A CPU gains only where the model is so small that Python's overhead
    dominates, and only while the stack fits in its cache; it runs grouped convolutions slowly.
    """
    size = sum(p.numel() for p in model.parameters())
    if device.type != "cpu":
        return max(1, min(32, 2**26 // size, 4096 // batch))  # bounds weights and activations
    if forced:
        return max(2, min(64, 2**20 // size))
    convolutional = any(p.ndim > 2 for p in model.parameters())
    return 1 if convolutional else max(1, min(64, 2**20 // size))
