"""The loss of a task's model at given weights, and its gradient."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn

from fedro_flwr._util.flat import flatten
from fedro_flwr.models.parameters import set_arrays, to_array
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard


def validation_loss(task: Task) -> Callable[[Sequence[np.ndarray]], float] | None:
    """Return a function from weights to their loss on the server's examples, if it has any."""
    if task.validation is None:
        return None
    (x, y), names = task.validation.examples().batch(slice(None)), task.travelling

    @torch.no_grad()
    def at(w: Sequence[np.ndarray]) -> float:
        set_arrays(task.model, w, names)
        if task.model.training:  # For a small model, switching takes as long as the forward pass.
            task.model.eval()
        return float(task.loss(task.model(x), y))

    return at


def gradient(task: Task, w: Sequence[np.ndarray], shard: Shard) -> np.ndarray:
    """Return the gradient of the shard's loss, laid out like `flatten(w)`. Buffers get zeros."""
    set_arrays(task.model, w, task.travelling)
    (x, y), state = shard.examples().batch(slice(None)), task.model.state_dict(keep_vars=True)
    trained = [name for name in task.travelling if state[name].requires_grad]
    # cuDNN gives the gradient of a recurrent layer only in training mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in task.model.modules())
    with torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext():
        loss = task.loss(task.model.eval()(x), y)
        found = torch.autograd.grad(loss, [state[k] for k in trained], materialize_grads=True)
    arrays = dict(zip(task.travelling, map(np.zeros_like, w), strict=True))
    arrays |= {name: to_array(each.to_dense()) for name, each in zip(trained, found, strict=True)}
    return flatten([*arrays.values()])
