"""Examples in the form that a model can take."""

from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from fedro_flwr._util.words import listed
from fedro_flwr.data.given import NamedInputs
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.training.examples import Examples, unpacked
from fedro_flwr.training.prediction import predict


def suited_to(model: nn.Module, part: Part, data: str, *sets: Examples) -> list[Examples]:
    """Convert examples to the model's dtype. Our convolutional models also get a faster layout,
    and a model of named inputs is made to take the rows that hold them.
    """
    dtype = next(p.dtype for p in model.parameters() if p.is_floating_point())
    suited = [examples.as_dtype(dtype) for examples in sets]
    if named := sets[0].named:
        _call_by_name(model, named, dtype, part.name)
    elif not (sets[0].pixels or sets[0].x.is_floating_point() or _takes(model, sets[0])):
        top = 255 if sets[0].x.dtype == torch.uint8 else 1
        suited = [replace(examples, x=examples.x.to(dtype) / top) for examples in sets]
    if data == "arrays" and isinstance(next(model.children(), None), nn.Embedding):
        raise UsageError("data=arrays standardises x; give tokens as a pair (train, test)")
    for name, examples in zip(
        ("training", "test") if len(sets) > 1 else ["new"], suited, strict=True
    ):
        _check_finite(model, examples, f"the {name} inputs of {data}")
    if part.custom or all(p.ndim < 4 for p in model.parameters()):
        return suited
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return [replace(e, pixels=e.pixels and replace(e.pixels, channels_last=True)) for e in suited]


def _call_by_name(model: nn.Module, named: NamedInputs, dtype: torch.dtype, name: str) -> None:
    """Replace `forward` on the model itself. A wrapping module would rename all its weights."""
    try:
        signature(model.forward).bind(**named.arrays)
    except TypeError as error:
        raise UsageError(
            f"the inputs are named {listed([*named.arrays])}, so forward of model={name} must take "
            f"those arguments ({error})"
        ) from None
    model.forward = partial(_forward_by_name, model, named, dtype)


def _forward_by_name(model: nn.Module, named: NamedInputs, dtype: torch.dtype, x: Tensor) -> Any:
    arrays = {k: v.to(dtype) if v.is_floating_point() else v for k, v in unpacked(x, named).items()}
    outputs = type(model).forward(model, **arrays)
    return getattr(outputs, "logits", outputs)  # A model of `transformers` returns an object.


def _takes(model: nn.Module, examples: Examples) -> bool:
    """Tell whether the model accepts whole numbers, as tokens or as bytes that it scales itself."""
    try:
        predict(model, examples.take(slice(2)))
    except RuntimeError as error:
        if "type" in str(error):
            return False
        raise
    return True


def _check_finite(model: nn.Module, examples: Examples, what: str) -> None:
    """Refuse inputs with NaN or infinity, unless the model gives finite outputs for them."""
    if not examples.x.is_floating_point():
        return
    faulty = (~examples.x.isfinite()).reshape(len(examples), -1).any(1).nonzero()[:, 0]
    if len(faulty) and not predict(model, examples.take(faulty[:100])).isfinite().all():
        raise UsageError(
            f"{what} hold NaN or infinity in {len(faulty):,} examples, first in number "
            f"{int(faulty[0])}; fill those in, as data=table and data=arrays do"
        )
