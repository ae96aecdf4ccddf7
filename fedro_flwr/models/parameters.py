"""A torch module as Flower sees it: arrays of its state_dict, in order. By default, all of them."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from fedro_flwr._util.flat import layers
from fedro_flwr._util.resident import Resident
from fedro_flwr.errors import UsageError

Names = Sequence[str] | None

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_RESIDENT_DTYPES = {torch.float32}, {torch.float64}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Copy a tensor to the host in C order. NumPy has no bfloat16, so that becomes float32."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    layout = torch.contiguous_format
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=layout).numpy()


def unstack(stacks: Sequence[torch.Tensor], resident: bool) -> list[Sequence[np.ndarray]]:
    """Split tensors whose first axis is the clients' into each client's arrays.

    With `resident`, the floats stay on their device, if a server would compute in their dtype.
    """
    floats = {k: x for k, x in enumerate(stacks) if x.is_floating_point() and x.numel()}
    if not resident or {x.dtype for x in floats.values()} not in _RESIDENT_DTYPES:
        arrays = [*map(to_array, stacks)]
        return [[array[k, ...] for array in arrays] for k in range(len(stacks[0]))]
    rows = torch.cat([x.detach().reshape(len(x), -1) for x in floats.values()], dim=1)
    blank = np.zeros((), f"f{rows.element_size()}")
    like = [
        np.broadcast_to(blank, x.shape) if k in floats else to_array(x)
        for k, x in enumerate(stacks)
    ]
    models = [[array[k, ...] for array in like] for k in range(len(rows))]
    spans = {k: layer.span for k, layer in zip(floats, layers(models[0]), strict=True)}
    return [Resident(row, model, spans) for row, model in zip(rows, models, strict=True)]


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements="W"))


def trainable_and_buffers(model: nn.Module) -> list[str]:
    """Return the names of the arrays that training is meant to change."""
    state = model.state_dict(keep_vars=True)
    return [k for k, v in state.items() if v.requires_grad or not isinstance(v, nn.Parameter)]


def light_copy(model: nn.Module) -> nn.Module:
    """Copy a model, but share its frozen parameters, which may be most of it."""
    return deepcopy(model, {id(p): p for p in model.parameters() if not p.requires_grad})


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
    return [to_array(tensor) for tensor in tensors_of(model, names).values()]


def set_arrays(model: nn.Module, arrays: Sequence[np.ndarray], names: Names = None) -> None:
    state = tensors_of(model, names)
    if len(state) != len(arrays):
        raise UsageError(f"got {len(arrays)} arrays for a model whose state_dict has {len(state)}")
    for (name, tensor), array in zip(state.items(), arrays, strict=True):
        if tensor.shape != array.shape:
            raise UsageError(f"got shape {array.shape} for {name}, which is {tuple(tensor.shape)}")
        tensor.copy_(to_tensor(array))


def tensors_of(model: nn.Module, names: Names) -> dict[str, torch.Tensor]:
    state = model.state_dict()
    return state if names is None else {name: state[name] for name in names}
