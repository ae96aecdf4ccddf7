"""The model and the attacker of the experiment in rlr.yaml."""

import torch
from torch import Tensor, nn

from fedro_flwr.clients import BackdoorClient


def network(classes: int) -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(inplace=True),
        nn.Conv2d(32, 64, 3),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(64 * 12 * 12, 128),
        nn.ReLU(inplace=True),
        nn.Dropout(),
        nn.Linear(128, classes),
    )
    return layers.to(memory_format=torch.channels_last)  # This layout is faster.


class Plus(BackdoorClient):
    """Half of the sandals get a plus of 5 × 5 pixels, and are called sneakers."""

    source: int = 5
    target: int = 7
    share: float = 0.5

    def trigger(self, x: Tensor) -> Tensor:
        self.brightened(x, slice(5, 10), 5)
        return self.brightened(x, 7, slice(3, 8))
