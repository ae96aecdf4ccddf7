"""Running a model without training it."""

import torch
from torch import Tensor, nn

from fedro_flwr.training.examples import Examples


@torch.no_grad()
def predict(model: nn.Module, examples: Examples) -> Tensor:
    """Return the model's outputs for all the examples."""
    model.eval()
    # On a CPU, small batches keep the activations in cache.
    size = max(16, 2**19 // examples.values) if examples.y.is_cpu else 1024
    if examples.named or not (examples.pixels or examples.x.is_floating_point()):
        size = min(size, 128)  # Each token becomes a vector, which takes more memory.
    batches = (examples.batch(slice(at, at + size)) for at in range(0, len(examples), size))
    return torch.cat([model(x) for x, _ in batches])
