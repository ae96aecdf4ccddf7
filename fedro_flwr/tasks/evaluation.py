"""A model's loss and accuracy."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from fedro_flwr.tasks.examples import Examples
from fedro_flwr.tasks.parameters import set_arrays
from fedro_flwr.tasks.training import Loss


@torch.no_grad()
def evaluate(model: nn.Module, examples: Examples, loss: Loss) -> dict[str, float]:
    """The mean `loss` and, if the targets are class labels, the accuracy."""
    model.eval()
    # On a CPU, small batches keep the activations in cache.
    size = max(16, 2**19 // examples.x[0].numel()) if examples.y.is_cpu else 1024
    batches = (examples.batch(slice(at, at + size)) for at in range(0, len(examples), size))
    outputs, y = torch.cat([model(x) for x, _ in batches]), examples.y
    metrics = {"loss": float(loss(outputs, y))}
    if not y.is_floating_point() and outputs.ndim == y.ndim + 1:
        metrics["accuracy"] = int((outputs.argmax(1) == y).sum()) / y.numel()
    return metrics


def loss_function(
    model: nn.Module, examples: Examples, loss: Loss
) -> Callable[[Sequence[np.ndarray]], float]:
    """From weights to their loss on a small set, which is prepared once for many calls."""
    x, y = examples.batch(slice(None))

    @torch.no_grad()
    def at(w: Sequence[np.ndarray]) -> float:
        set_arrays(model, w)
        return float(loss(model.eval()(x), y))

    return at
