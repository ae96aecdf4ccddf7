"""GroupNorm, a shortcut and ReLU as one step, since apart they take much of a CPU's time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import group_norm

_NOTHING = np.empty((0, 0), np.float32)


def norm_and_relu(norm: nn.Module, x: Tensor, shortcut: Tensor | None) -> Tensor:
    """relu(norm(x) + shortcut). There must be 16, 32 or 64 channels."""
    if type(norm) is nn.GroupNorm and _suits_the_kernels(x):
        return _Fused.apply(x, shortcut, norm.weight, norm.bias, norm.num_groups, norm.eps)[0]
    return _activated(norm(x), shortcut)


def _activated(y: Tensor, shortcut: Tensor | None) -> Tensor:
    return (y if shortcut is None else y.add_(shortcut)).relu_()


def _suits_the_kernels(x: Tensor) -> bool:
    on_cpu = not torch.compiler.is_compiling() and x.is_cpu and x.dtype == torch.float32
    return on_cpu and x.stride(1) == 1 and x.numel() > 0


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> tuple[Tensor, Tensor]:
        from fedro_flwr.tasks import norm_kernels  # the other models do without Numba

        y, moments = _like(x), x.new_empty(len(x), 2, norm_kernels.SLOTS)
        added = _NOTHING if shortcut is None else _flat(shortcut)
        parameters = weight.detach().numpy(), bias.detach().numpy()
        norm_kernels.forward(_flat(x), added, *parameters, groups, eps, _flat(y), moments.numpy())
        return y, moments

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        x, shortcut, weight, _, ctx.groups, _ = inputs
        ctx.has_shortcut = shortcut is not None
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(x, weight, *output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        from fedro_flwr.tasks import norm_kernels

        x, weight, y, moments = ctx.saved_tensors
        dx, dshortcut = _like(x), _like(x) if ctx.has_shortcut else None
        dparameters = weight.new_zeros(2, len(weight))
        norm_kernels.backward(
            *map(_flat, (x, y, dy)),
            weight.detach().numpy(),
            ctx.groups,
            moments.numpy(),
            _flat(dx),
            _NOTHING if dshortcut is None else _flat(dshortcut),
            dparameters.numpy(),
        )
        return dx, dshortcut, *dparameters, None, None

    @staticmethod
    def vmap(_: Any, axes: Any, *inputs: Any) -> Any:
        def plain(x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor) -> Tensor:
            return _activated(group_norm(x, groups, weight, bias, eps), shortcut)

        *tensors, groups, eps = inputs
        return (torch.vmap(plain, tuple(axes[:4]))(*tensors), None), (0, None)


def _like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.channels_last)


def _flat(x: Tensor) -> np.ndarray:
    """A row for each image. It is a view, if the channels lie last."""
    return x.detach().movedim(1, -1).contiguous().flatten(1).numpy()
