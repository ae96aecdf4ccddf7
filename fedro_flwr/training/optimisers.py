"""torch.optim's functions, since building one of its classes takes seconds the first time.

Both treat each value by itself, so they serve one client's parameters and a stack's alike. A step
changes the parameters in place. Its size is a tensor only in a step that is compiled.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


class SGD:
    def __init__(
        self, parameters: list[Tensor], momenta: list[Tensor], weight_decay: float, momentum: float
    ) -> None:
        self._parameters, self._momenta, self._momentum = parameters, momenta, momentum
        self._options: dict[str, Any] = {"weight_decay": weight_decay, "maximize": False}

    def restart(self) -> None:
        """Forget all that lasts for only one round."""

    def step(self, gradients: list[Tensor], lr: Any) -> None:
        sgd(
            self._parameters,
            gradients,
            [*self._momenta] or [None] * len(gradients),
            has_sparse_grad=any(gradient.is_sparse for gradient in gradients),
            foreach=True,
            lr=lr,
            momentum=self._momentum,
            dampening=self._momentum,
            nesterov=False,
            **self._options,
        )


class Adam(SGD):
    """With torch's defaults."""

    def __init__(
        self, parameters: list[Tensor], momenta: list[Tensor], weight_decay: float, momentum: float
    ) -> None:
        super().__init__(parameters, momenta, weight_decay, momentum)
        self._means, self._squares = ([*map(torch.zeros_like, parameters)] for _ in range(2))
        self._counts = [
            p.new_zeros((), dtype=torch.promote_types(p.dtype, torch.float32)) for p in parameters
        ]

    def restart(self) -> None:
        for moment in (*self._means, *self._squares, *self._counts):
            moment.zero_()

    def step(self, gradients: list[Tensor], lr: Any) -> None:
        adam(
            self._parameters,
            [gradient.to_dense() if gradient.is_sparse else gradient for gradient in gradients],
            self._means,
            self._squares,
            [],
            self._counts,
            foreach=True,
            capturable=isinstance(lr, Tensor) or self._counts[0].is_cuda,  # counts are not fetched
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            eps=1e-8,
            **self._options,
        )


OPTIMISERS = {"sgd": SGD, "adam": Adam}
