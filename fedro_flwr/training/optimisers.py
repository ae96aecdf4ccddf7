"""SGD and Adam by torch.optim's functions, since its classes take seconds to build at first."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedro_flwr.training.examples import Shard

Loss = Callable[[Tensor, Tensor], Tensor]

OPTIMISERS = ("sgd", "adam")
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}


@dataclass(frozen=True)
class LocalSGD:
    steps: int
    batch_size: int | None  # None means full-batch descent.
    weight_decay: float = 0.0
    momentum: float = 0.0
    loss: Loss = cross_entropy
    mixed_precision: bool = False
    seed: int = 0
    optimizer: str = "sgd"
    proximal_mu: float = 0.0
    epochs: int | None = None  # Passes over the shard. If set, they replace `steps`.
    resident: bool = False  # Whether the trained models stay on their GPU.

    def steps_of(self, shard: Shard) -> int:
        """Return a round's number of steps. Under `epochs`, one more pass fills the last batch."""
        if self.epochs is None:
            return self.steps
        return -(-self.epochs * len(shard.indices) // self.batch_of(shard))

    def batch_of(self, shard: Shard) -> int:
        """Return a step's number of examples. A small shard may have fewer than `batch_size`."""
        return min(self.batch_size or len(shard.indices), len(shard.indices))

    def precision(self, device: torch.device) -> AbstractContextManager[object]:
        """Return the context in which the forward pass runs."""
        return (
            torch.autocast(device.type, torch.bfloat16) if self.mixed_precision else nullcontext()
        )


class Optimiser:
    """An optimiser that treats each value by itself, so it serves one client or a stack of them."""

    def __init__(self, parameters: list[Tensor], momenta: list[Tensor], local: LocalSGD) -> None:
        self._parameters, self._momenta, self._local = parameters, momenta, local
        # FedProx pulls the parameters towards the values with which they began the round.
        self._anchors = [p.detach().clone() for p in parameters] if local.proximal_mu else []
        adapted = parameters if local.optimizer == "adam" else []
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
            anchor.copy_(self._parameters[k])

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: Any) -> None:
        """Change the parameters in place. `lr` is a tensor only in a compiled step."""
        local, pulled = self._local, [*gradients]
        for k, anchor in enumerate(self._anchors):
            pulled[k] = (self._parameters[k] - anchor).mul_(local.proximal_mu).add_(gradients[k])
        shared = {"lr": lr, "weight_decay": local.weight_decay, "maximize": False, "foreach": True}
        if local.optimizer == "adam":
            dense = [each.to_dense() if each.is_sparse else each for each in pulled]
            state: Any = self._means, self._squares, [], self._counts
            # A capturable step does not fetch the counts from the device.
            capturable = isinstance(lr, Tensor) or self._counts[0].is_cuda
            adam(self._parameters, dense, *state, capturable=capturable, **_ADAM, **shared)
        else:
            sgd(
                self._parameters,
                pulled,
                [*self._momenta] or [None] * len(pulled),
                has_sparse_grad=any(each.is_sparse for each in pulled),
                momentum=local.momentum,
                dampening=local.momentum,
                nesterov=False,
                **shared,
            )
