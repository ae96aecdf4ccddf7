"""A torch module as Flower sees it: arrays of its state_dict, in order. By default, all of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fedro_flwr.errors import UsageError

Names = Sequence[str] | None

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A C-ordered copy on the host. NumPy has no bfloat16, so that travels as float32."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    layout = torch.contiguous_format
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=layout).numpy()


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements="W"))


def trainable_and_buffers(model: nn.Module) -> list[str]:
    """The names of the arrays that training is meant to change."""
    state = model.state_dict(keep_vars=True)
    return [k for k, v in state.items() if v.requires_grad or not isinstance(v, nn.Parameter)]


def frozen_sums(model: nn.Module, names: Sequence[str]) -> dict[str, int]:
    """A checksum of each frozen parameter that is not among `names`.

    torch does not count writes to `.data`, and a copy would double a large model's memory.
    """

    def checksum(x: torch.Tensor) -> int:
        whole = _INTEGERS[min(x.element_size(), 8)]
        return int(x.detach().view(whole).sum(dtype=whole))

    state = model.state_dict(keep_vars=True)
    frozen = (k for k, v in state.items() if isinstance(v, nn.Parameter) and not v.requires_grad)
    return {name: checksum(state[name]) for name in frozen if name not in names}


def get_arrays(model: nn.Module, names: Names = None) -> list[np.ndarray]:
    return [to_array(tensor) for tensor in _state(model, names).values()]


def set_arrays(model: nn.Module, arrays: Sequence[np.ndarray], names: Names = None) -> None:
    state = _state(model, names)
    if len(state) != len(arrays):
        raise UsageError(f"got {len(arrays)} arrays for a model whose state_dict has {len(state)}")
    for (name, tensor), array in zip(state.items(), arrays, strict=True):
        if tensor.shape != array.shape:
            raise UsageError(f"got shape {array.shape} for {name}, which is {tuple(tensor.shape)}")
        tensor.copy_(to_tensor(array))


def _state(model: nn.Module, names: Names) -> dict[str, torch.Tensor]:
    state = model.state_dict()
    return state if names is None else {name: state[name] for name in names}
