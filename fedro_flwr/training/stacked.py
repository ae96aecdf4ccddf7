"""Many clients' local training as one computation: the same steps, with a leading client axis."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.func import functional_call, vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedro_flwr.models.builtin import Perceptron
from fedro_flwr.models.parameters import get_arrays, to_tensor
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import (
    LocalSGD,
    Trained,
    descend,
    draw_batches,
    each_trained,
    unpack_velocities,
)

_STEPS_KEPT = 16  # Each client's own loss is computed for so many steps at once.


def train_stacked(
    model: nn.Module,
    w: Sequence[np.ndarray],
    shards: Sequence[Shard],
    sgd: LocalSGD,
    lr: float,
    keys: Sequence[tuple[int, int]],
    velocities: Sequence[np.ndarray | None],
) -> list[Trained]:
    """Train clients who share a pool and a batch size, as `train` would within rounding."""
    stacks = stack_parameters(model, w, len(shards))
    momenta = unpack_velocities(velocities, list(stacks.values()), sgd)
    losses = descend_stacked(model, stacks, momenta, shards, sgd, lr, keys).tolist()
    return each_trained([*stacks.values()], losses, momenta, sgd)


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
    """Run the part of `train_stacked` that stays on the device."""
    model.train()
    batches, count = draw_batches(shards, sgd, keys), len(shards)
    if type(model) is Perceptron and not sgd.mixed_precision:
        return _descend_perceptrons(model, stacks, momenta, batches, sgd, lr)
    each = vmap(lambda parameters, x, y: sgd.loss(functional_call(model, parameters, x), y))

    def losses(x: Tensor, y: Tensor) -> Tensor:
        with _Lowering() if sgd.mixed_precision else nullcontext():
            return each(stacks, x.unflatten(0, (count, -1)), y.unflatten(0, (count, -1)))

    return descend([*stacks.values()], momenta, losses, batches, sgd, lr)


def _descend_perceptrons(
    model: nn.Module,
    stacks: dict[str, Tensor],
    momenta: list[Tensor],
    batches: Iterator[tuple[Tensor, Tensor]],
    sgd: LocalSGD,
    lr: float,
) -> Tensor:
    """Train a stack of our MLPs without vmap, whose overhead would equal the arithmetic."""

    def as_operand(stack: Tensor) -> Tensor:
        return (stack.mT if stack.ndim == 3 else stack[:, None]).detach()

    operands = [as_operand(stack).requires_grad_() for stack in stacks.values()]
    count, steps, summed = len(operands[0]), list[tuple[Tensor, Tensor]](), list[Tensor]()

    def sum_own_losses() -> None:
        outputs, targets = (torch.cat(each, dim=1) for each in zip(*steps, strict=True))
        summed.append(len(steps) * vmap(sgd.loss)(outputs, targets))
        steps.clear()

    def total_loss(x: Tensor, y: Tensor) -> Tensor:
        x, rest = x.reshape(count, len(y) // count, -1), iter(operands)
        for layer in model.children():
            if isinstance(layer, nn.Linear):
                x = x.bmm(next(rest)).add_(next(rest))
            elif isinstance(layer, nn.LayerNorm):
                x = functional.layer_norm(x, layer.normalized_shape, eps=layer.eps)
                x = (x * next(rest)).add_(next(rest))
            elif isinstance(layer, nn.ReLU):
                x = x.relu_()
        if len(steps) == _STEPS_KEPT:
            sum_own_losses()
        steps.append((x.detach(), y.unflatten(0, (count, -1))))
        return count * sgd.loss(x.flatten(0, 1), y)  # The batches have one size.

    descend(operands, [*map(as_operand, momenta)], total_loss, batches, sgd, lr)
    taken = _STEPS_KEPT * len(summed) + len(steps)
    sum_own_losses()
    return torch.stack(summed).sum(0) / taken


class _Lowering(TorchFunctionMode):
    """Autocast for the layers that vmap rewrites before autocast can see them."""

    _LAYERS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def lowered(x: Any) -> Any:
            wide = func in self._LAYERS and isinstance(x, Tensor) and x.dtype == torch.float32
            return x.bfloat16() if wide else x

        return func(*map(lowered, args), **{k: lowered(x) for k, x in (kwargs or {}).items()})


def is_plain(model: nn.Module) -> bool:
    """Tell whether a model has no buffers, and no frozen or shared weights."""
    return [n for n, p in model.named_parameters() if p.requires_grad] == list(model.state_dict())


def try_stacking(model: nn.Module, shard: Shard, sgd: LocalSGD) -> None:
    """Raise if vmap cannot train the model, as with dropout or branches that depend on the data."""
    trial = replace(sgd, steps=1, epochs=None, batch_size=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There is a performance drop")  # vmap would only loop.
        pair = [shard] * 2, trial, 0.0, [(0, 0)] * 2, [None] * 2
        train_stacked(deepcopy(model), get_arrays(model), *pair)


def stack_size_on_cpu(model: nn.Module, forced: bool) -> int:
    """Return how many clients to stack on a CPU. It gains only for models so small that Python's
    overhead dominates, and only while the stack fits in its cache. Grouped convolutions are slow.
    """
    fitting = min(64, 2**20 // sum(p.numel() for p in model.parameters()))
    if forced:
        return max(2, fitting)
    return 1 if any(p.ndim > 2 for p in model.parameters()) else max(1, fitting)


def stack_size_within(memory: float, model: nn.Module, shard: Shard, batch: int) -> int:
    """Return how many clients fit in `memory` bytes, judged by a forward pass on two examples."""
    weights, kept = {p.data_ptr(): p.nbytes for p in model.parameters()}, dict[int, int]()

    def keep(x: Tensor) -> Tensor:
        if (storage := x.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return x.detach()

    with torch.enable_grad(), saved_tensors_hooks(keep, lambda x: x):
        model(shard.pool.batch(shard.pool.y.new_zeros(2, dtype=torch.int64))[0])
    # Beside the weights lie gradients and moments, and beside each activation a transposed copy.
    each = 5 * sum(weights.values()) + batch * sum(kept.values())
    return max(1, min(32, int(memory // each)))
