"""The clients' optimisers.

Plain SGD and Adam use torch.optim's functions, since its classes take seconds to build at first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part


@dataclass
class Optimiser:
    """An optimiser that treats each value by itself, so it serves one client or a stack of them."""

    name: str
    parameters: list[Tensor]
    momenta: list[Tensor]
    weight_decay: float
    momentum: float
    proximal_mu: float

    def __post_init__(self) -> None:
        # FedProx pulls the parameters towards the values with which they began the round.
        self._anchors = [p.detach().clone() for p in self.parameters] if self.proximal_mu else []
        adapted = self.parameters if self.name == "adam" else []
        self._means, self._squares = ([*map(torch.zeros_like, adapted)] for _ in range(2))
        self._counts = [
            p.new_zeros((), dtype=torch.promote_types(p.dtype, torch.float32)) for p in adapted
        ]

    @torch.no_grad()
    def restart(self) -> None:
        """Begin another round, in the same memory."""
        for moment in (*self._means, *self._squares, *self._counts):
            moment.zero_()
        for k, anchor in enumerate(self._anchors):
            anchor.copy_(self.parameters[k])

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: Any) -> None:
        """Change the parameters in place. `lr` is a tensor only in a compiled step."""
        pulled = [*gradients]
        for k, anchor in enumerate(self._anchors):
            pulled[k] = (self.parameters[k] - anchor).mul_(self.proximal_mu).add_(gradients[k])
        shared = {"lr": lr, "weight_decay": self.weight_decay, "maximize": False, "foreach": True}
        if self.name == "adam":
            adam(
                self.parameters,
                [each.to_dense() if each.is_sparse else each for each in pulled],
                self._means,
                self._squares,
                [],
                self._counts,
                # A capturable step does not fetch the counts from the device.
                capturable=isinstance(lr, Tensor) or self._counts[0].is_cuda,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                **shared,
            )
        else:
            sgd(
                self.parameters,
                pulled,
                [*self.momenta] or [None] * len(pulled),
                has_sparse_grad=any(each.is_sparse for each in pulled),
                momentum=self.momentum,
                dampening=self.momentum,
                nesterov=False,
                **shared,
            )


def torch_optimiser(
    name: str,
    options: Mapping[str, Any],
    parameters: list[Tensor],
    lr: float,
    weight_decay: float,
) -> torch.optim.Optimizer:
    """Build a class of torch.optim by its name in lower case, or another by its import path."""
    part, classes = Part(name, options), vars(torch.optim)
    known = {k.lower(): v for k, v in classes.items() if isinstance(v, type) and k != "Optimizer"}
    kind = part.builder("optimizer", known)
    if twice := options.keys() & {"lr", "weight_decay"}:
        raise UsageError(f"write {min(twice)}= in place of optimizer.{min(twice)}=")
    part.checked("optimizer", kind, supplied=("params", "lr", "weight_decay"))
    given = {"lr": lr, **part.arguments()}
    if weight_decay or "weight_decay" in named_parameters(kind):
        given["weight_decay"] = weight_decay
    try:
        return kind(parameters, **given)
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot build optimizer={name}: {error}") from error
