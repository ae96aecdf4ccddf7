"""torch.optim's functions, since building one of its classes takes seconds the first time.

Both treat each value by itself, so they serve one client's parameters and a stack's alike.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

Step = Callable[[list[Tensor]], None]
"""Takes the gradients, and changes the parameters in place."""


def _sgd(
    parameters: list[Tensor], momenta: list[Tensor], lr: float, weight_decay: float, momentum: float
) -> Step:
    return lambda gradients: sgd(
        parameters,
        gradients,
        [*momenta] or [None] * len(parameters),
        has_sparse_grad=any(gradient.is_sparse for gradient in gradients),
        foreach=True,
        lr=lr,
        weight_decay=weight_decay,
        momentum=momentum,
        dampening=momentum,
        nesterov=False,
        maximize=False,
    )


def _adam(
    parameters: list[Tensor], momenta: list[Tensor], lr: float, weight_decay: float, momentum: float
) -> Step:
    """With torch's defaults. Its moments last for one round."""
    means, squares = ([*map(torch.zeros_like, parameters)] for _ in range(2))
    counts = [torch.zeros(()) for _ in parameters]
    return lambda gradients: adam(
        parameters,
        [gradient.to_dense() for gradient in gradients],
        means,
        squares,
        [],
        counts,
        foreach=True,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=lr,
        weight_decay=weight_decay,
        eps=1e-8,
        maximize=False,
    )


STEPS = {"sgd": _sgd, "adam": _adam}
