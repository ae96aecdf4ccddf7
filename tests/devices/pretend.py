"""A second torch device that computes on the CPU, and is as strict as CUDA about mixing the two.

It registers itself with torch for good, so only a process of its own may import it. It cannot
stand in for cuDNN, CUDA graphs or Triton.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
torch.__future__.set_overwrite_module_params_on_conversion(True)

DEVICE = torch.device("pretend", 0)
counts = Counter()  # of operations on the device, and of reads from it, which make a GPU wait

aten = torch.ops.aten
_COPIES = aten.copy_.default, aten._foreach_copy_.default
_INDEXING = aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _apply(operation, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, self.requires_grad)
        return memo.setdefault(id(self), copy)

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()


def _is_ours(device):
    return device is not None and torch.device(device).type == DEVICE.type


def _check(operation, args, kwargs, tensors):
    """As under CUDA, a copy, a scalar and an index may come from the host."""
    on_host = [x for x in tensors if not isinstance(x, OnDevice) and x.ndim and not x.is_meta]
    are_indices = operation in _INDEXING and isinstance(args[0], OnDevice)
    if are_indices:
        on_host = [x for x in on_host if x.is_floating_point()]
    if on_host and operation not in _COPIES:
        raise RuntimeError(f"{operation} got tensors on two devices")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got the CPU's generator")


def _apply(operation, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    is_there = any(isinstance(x, OnDevice) for x in tensors)
    ends_there = is_there if kwargs.get("device") is None else _is_ours(kwargs["device"])
    if not (is_there or ends_there):
        return operation(*args, **kwargs)
    if is_there:
        _check(operation, args, kwargs, tensors)
    counts["operations"] += 1
    counts["reads"] += operation is aten._local_scalar_dense.default or not ends_there

    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
    if _is_ours(kwargs.get("device")):
        plain_kwargs["device"] = torch.device("cpu")
    result = operation(*plain_args, **plain_kwargs)
    counts["values read"] += 0 if ends_there else result.numel()
    for given in tensors if operation._schema.is_mutable else ():
        if getattr(given, "held", given) is result:
            if (given.shape, given.stride()) == (result.shape, result.stride()):
                return given
            return return_and_correct_aliasing(operation, args, kwargs, OnDevice(result))
    if not ends_there:
        return result
    return tree_map_only(torch.Tensor, lambda x: x if x.is_meta else OnDevice(x), result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _apply(operation, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These fill a tensor's memory directly, so they are made on the host and then moved."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.as_tensor, torch.tensor) and _is_ours(kwargs.get("device")):
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def plugged_in():
    counts.clear()
    with _Operations(), _Constructors():
        yield
