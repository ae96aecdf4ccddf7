"""Many copies of a built-in model as one network, with the clients side by side in the channels.

Each client keeps its own weights, since a convolution has a group for each client, and a
normalisation as many times its groups. Every parameter is the clients' own, joined along axis 0.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor, nn

from fedro_flwr.models.builtin import Residual
from fedro_flwr.models.parameters import to_tensor
from fedro_flwr.training.local import Loss


class Grouped(nn.Module):
    """A network whose inputs and outputs are the clients' batches, one after another."""

    def __init__(self, model: nn.Module, clients: int) -> None:
        super().__init__()
        like = next(model.parameters())
        with torch.device("meta"):  # On this device, building layers draws no random number.
            self.layers, self.clients = _widened(model, clients), clients
        self.to_empty(device=like.device).to(like.dtype)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._shapes = [parameter.shape for parameter in model.parameters()]

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(0, (self.clients, -1))
        if x.ndim == 5:  # Join the axes (client, example, C, H, W) so that the channels lie last.
            x = x.permute(1, 3, 4, 0, 2).flatten(3).permute(0, 3, 1, 2)
        else:
            x = x.transpose(0, 1).flatten(1)
        return self.layers(x).unflatten(1, (self.clients, -1)).transpose(0, 1).flatten(0, 1)

    def losses(self, loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
        """Return each client's loss, which depends on that client's weights alone."""
        return torch.stack([*map(loss, outputs.chunk(self.clients), y.chunk(self.clients))])

    @torch.no_grad()
    def start_from(self, w: Sequence[np.ndarray]) -> None:
        for parameter, array in zip(self.parameters(), w, strict=True):
            parameter.unflatten(0, (self.clients, -1)).copy_(to_tensor(array).to(parameter.device))

    def stacks(self) -> list[Tensor]:
        """Return the model's parameters, each with a first axis for the clients."""
        pairs = zip(self.parameters(), self._shapes, strict=True)
        return [parameter.reshape(self.clients, *shape) for parameter, shape in pairs]


def _widened(layer: nn.Module, n: int) -> nn.Module:
    match layer:
        case nn.Sequential():
            return nn.Sequential(*(_widened(each, n) for each in layer))
        case Residual():
            block = copy(layer)
            block._modules = {name: _widened(each, n) for name, each in layer.named_children()}
            block.clients = n
            return block
        case nn.Conv2d(in_channels=before, out_channels=after, bias=bias):
            window = layer.kernel_size[0], layer.stride[0], layer.padding[0]
            return nn.Conv2d(n * before, n * after, *window, groups=n, bias=bias is not None)
        case nn.GroupNorm():
            return _Norms(n * layer.num_groups, n * layer.num_channels, layer.eps)
        case nn.LayerNorm(normalized_shape=(width,)):
            return _Norms(n, n * width, layer.eps)
        case nn.Linear():
            return _Linears(n, layer.in_features, layer.out_features)
        case nn.ReLU() | nn.Flatten() | nn.AdaptiveAvgPool2d():
            return copy(layer)
    raise TypeError(f"{type(layer).__name__} has no grouped form")


class _Norms(nn.GroupNorm):
    """A GroupNorm that the compiler can fuse. On a GPU, torch's gives float32, channels first."""

    def forward(self, x: Tensor) -> Tensor:
        last = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
        groups = last.reshape(len(x), -1, self.num_groups, self.num_channels // self.num_groups)
        centred = groups - groups.mean((1, 3), keepdim=True)
        scaled = centred * (centred.square().mean((1, 3), keepdim=True) + self.eps).rsqrt()
        return (scaled.reshape(last.shape) * self.weight + self.bias).to(x.dtype).movedim(-1, 1)


class _Linears(nn.Linear):
    def __init__(self, clients: int, inputs: int, outputs: int) -> None:
        super().__init__(inputs, clients * outputs)
        self.split = (clients, -1)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (each.unflatten(0, self.split) for each in (self.weight, self.bias))
        y = torch.baddbmm(bias[:, None], x.unflatten(1, self.split).transpose(0, 1), weight.mT)
        return y.transpose(0, 1).flatten(1)
