"""A user's transform of training batches, with random draws that a seed fixes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import isfunction, signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.errors import UsageError
from fedro_flwr.settings.part import TARGET, Part
from fedro_flwr.training.generators import seeded_globals


@dataclass(frozen=True)
class Transform:
    function: Callable[..., Any]
    takes_batch: bool  # Without an argument named `batch`, it gets one example at a time.
    takes_y: bool  # With an argument named `y`, it gets and returns the targets too.

    @staticmethod
    def of(given: Any) -> "Transform":
        """Take a transform, or build the one that a mapping with a `_target_` describes."""
        function = _built(given) if isinstance(given, Mapping) else given
        if not callable(function):
            raise UsageError(
                f"a transform must be callable, and a {type(function).__name__} is not"
            )
        names = named_parameters(function.forward if isinstance(function, nn.Module) else function)
        return Transform(function, "batch" in names, "y" in names)

    def __call__(self, x: Any, y: Tensor, seed: int) -> tuple[Any, Tensor]:
        """Transform one batch. `x` is a tensor, or a dict of them."""
        with seeded_globals(seed), torch.no_grad():
            if self.takes_batch:
                return self._checked(x, y)
            x, y = default_collate([self._checked(_row(x, k), y[k]) for k in range(len(y))])
            return x, y

    def _checked(self, x: Any, y: Tensor) -> tuple[Any, Tensor]:
        given = _form((x, y) if self.takes_y else x)
        made = self.function(x, y=y) if self.takes_y else self.function(x)
        if _form(made) != given:
            raise UsageError(
                f"the transform got {given}, and returned {_form(made)}; it must keep shapes and "
                "dtypes, since the test examples are not transformed"
            )
        return made if self.takes_y else (made, y)


def _row(x: Any, k: int) -> Any:
    return {name: each[k] for name, each in x.items()} if isinstance(x, dict) else x[k]


def _built(node: Mapping[str, Any]) -> Any:
    """Call a class, or a function that needs only its options. All else is itself the transform."""
    part = Part(str(node[TARGET]), {k: v for k, v in node.items() if k != TARGET})
    try:
        target, arguments = part.resolve(), part.arguments()
        if isinstance(target, type) or (isfunction(target) and _suffice(arguments, target)):
            return target(**arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot build data.augment: {error}") from error
    return partial(target, **arguments) if arguments else target


def _suffice(arguments: Mapping[str, Any], function: Callable[..., Any]) -> bool:
    """Tell whether the arguments leave none missing. Raises TypeError for one that is unknown."""
    bound = signature(function).bind_partial(**arguments).arguments
    return all(
        k in bound or p.default is not p.empty for k, p in named_parameters(function).items()
    )


def _form(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_form(value[name])}" for name in sorted(value))
    return " and ".join(map(_form, value)) if isinstance(value, tuple) else type(value).__name__
