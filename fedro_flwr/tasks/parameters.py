"""A torch module as Flower sees it: the arrays of its state_dict, in order."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fedro_flwr.errors import UsageError


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A C-ordered copy on the host. NumPy has no bfloat16, so that travels as float32."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    layout = torch.contiguous_format
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=layout).numpy()


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements="W"))


def get_arrays(model: nn.Module) -> list[np.ndarray]:
    return [to_array(tensor) for tensor in model.state_dict().values()]


def set_arrays(model: nn.Module, arrays: Sequence[np.ndarray]) -> None:
    state = model.state_dict()
    if len(state) != len(arrays):
        raise UsageError(f"got {len(arrays)} arrays for a model whose state_dict has {len(state)}")
    for (name, tensor), array in zip(state.items(), arrays, strict=True):
        if tensor.shape != array.shape:
            raise UsageError(f"got shape {array.shape} for {name}, which is {tuple(tensor.shape)}")
        tensor.copy_(to_tensor(array))
