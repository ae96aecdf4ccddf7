"""SGD and Adam by torch.optim's functions, since its classes take seconds to build at first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

OPTIMISERS = ("sgd", "adam")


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
