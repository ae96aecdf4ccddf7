"""What a model's outputs mean: the loss to train on, and the metrics to judge by."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from fedro_flwr.settings.metrics import ACCURACY, LOSS, Metric
from fedro_flwr.training.local import Loss

PADDING = -100  # The label that torch's losses skip.
_LANES = 16  # The floats in a CPU's widest register.


@dataclass(frozen=True)
class Classification:
    """The objective for a label on each example, or on each of its tokens or pixels."""

    axis: int = 1  # The axis along which the outputs score the classes.

    metrics = (ACCURACY, LOSS)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if y.ndim == 1:  # Under vmap, cross_entropy is slow and first imports SymPy.
            scores, y, axis = _widened(outputs), y[:, None], 1
            if scores.size(1) < _LANES:  # A CPU then vectorises better along the examples.
                scores, y, axis = scores.T, y.T, 0
            return -scores.log_softmax(axis).gather(axis, y).mean()
        scores = outputs if self.axis == 1 else outputs.movedim(self.axis, 1)
        # A batch of only padding has the loss 0, and not the NaN of a mean over nothing.
        is_labelled = (y != PADDING).any()
        return cross_entropy(_widened(scores), y * is_labelled) * is_labelled

    def accuracy(self, outputs: Tensor, y: Tensor) -> float:
        return int((outputs.argmax(self.axis) == y).sum()) / max(1, int((y >= 0).sum()))

    def measure(self, outputs: Tensor, y: Tensor) -> dict[str, float]:
        return {"loss": float(self.loss(outputs, y)), "accuracy": self.accuracy(outputs, y)}


@dataclass(frozen=True)
class Regression:
    """The objective for quantities, with one output for each target value."""

    unit: float = 1.0  # The label's deviation, by which the targets were divided.

    metrics = (Metric("r2", "test R²", higher_is_better=True), LOSS, Metric("rmse", "test RMSE"))

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        outputs = _widened(outputs)
        return mse_loss(outputs.reshape(y.shape), y.to(outputs.dtype))

    def measure(self, outputs: Tensor, y: Tensor) -> dict[str, float]:
        loss, variance = float(self.loss(outputs, y)), float(y.double().var(0, False).mean())
        r2 = 1 - loss / variance if variance else 0
        return {"loss": loss, "rmse": self.unit * math.sqrt(loss), "r2": r2}


def class_axes(outputs: Tensor, y: Tensor) -> list[int]:
    """Return the axes along which `outputs` might score the classes: axis 1, the last, or both."""
    if y.is_floating_point() or outputs.ndim != y.ndim + 1:
        return []
    scores = {axis: outputs.movedim(axis, -1) for axis in (1, y.ndim)}
    least = max(2, int(y.max()) + 1)
    return [
        k for k, each in scores.items() if each.shape[:-1] == y.shape and each.size(-1) >= least
    ]


def class_axis(outputs: Tensor, y: Tensor, loss: Loss) -> int | None:
    """Return the axis that a user's loss takes for the classes, or None if `y` holds no labels."""

    def loss_if_perfect(axis: int) -> float:
        right = one_hot(y.clamp(min=0), outputs.size(axis)).movedim(-1, axis).contiguous()
        return float(loss(10 * right.to(outputs), y))

    axes = class_axes(outputs, y)
    return min(axes, key=loss_if_perfect) if len(axes) > 1 else next(iter(axes), None)


def _widened(outputs: Tensor) -> Tensor:
    """Convert 16-bit outputs to float32, since a loss in 16 bits has only two or three digits."""
    return outputs.float() if outputs.dtype in (torch.bfloat16, torch.float16) else outputs
