"""Your own data set, model, rule and attack, with no edit to fedro-flwr. From this folder:

    python -m fedro_flwr.run data=spirals.data model=spirals.Net lr=0.2 \
        strategy=spirals.nearest_to_median attack=spirals.shout attack.volume=50
"""

import numpy as np
from torch import Tensor, nn


def data(arms: int = 3, size: int = 4000) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Return (train, test). Each is a pair of arrays or tensors, or a torch Dataset."""
    rng = np.random.default_rng(0)
    y, radius = rng.integers(arms, size=size), rng.uniform(0.5, 3, size)
    angle = 2 * np.pi * y / arms + radius + rng.normal(0, 0.1, size)
    x = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    split = size * 4 // 5
    return (x[:split], y[:split]), (x[split:], y[split:])


class Net(nn.Module):
    """A model is given `input_shape` and `classes` if it names them."""

    def __init__(self, input_shape: tuple[int, ...], classes: int, width: int = 32) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(input_shape[0], width), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x).relu())


def nearest_to_median(updates: np.ndarray, fhat: int) -> np.ndarray:
    """A rule takes the (n, d) updates to one."""
    distances = np.linalg.norm(updates - np.median(updates, axis=0), axis=1)
    return updates[distances.argsort()[: len(updates) - fhat]].mean(axis=0)


def shout(honest: np.ndarray, volume: float = 10.0) -> np.ndarray:
    """An attack takes the honest updates to the one that the attackers send."""
    return volume * honest[0]
