"""Whether a data set's targets are labels or quantities. Where that is in doubt, we ask."""

import torch
from torch import Tensor

from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data.loading import Data
from fedro_flwr.tasks.objectives import PADDING, Classification, Regression, class_axes

MOST_CLASSES = 1_000_000

_OR_REGRESSION = "if they are quantities, add data.task=regression"


class Targets:
    def __init__(self, data: Data, source: str, task: str | None) -> None:
        self._y = y = torch.cat([data.train.y, data.test.y])
        self._names, self._source, self._task = data.classes, source, task
        if task is None and y.is_floating_point() and (y != y.round()).any():
            self._task = "regression"

    def outputs(self) -> int:
        """How many outputs a model that asks should have."""
        return self._y[0].numel() if self._task == "regression" else len(self.classes())

    def classes(self) -> tuple[str, ...]:
        y = self._y if self._y.ndim == 1 else self._y[self._y != PADDING]
        if y.is_floating_point() or y.min() < 0 or y.max() >= MOST_CLASSES:
            raise UsageError(
                f"{self._source} must label each example with a whole number from 0 to "
                f"{MOST_CLASSES - 1:,}, in an integer dtype; {_OR_REGRESSION}"
            )
        return self._names or tuple(map(str, range(int(y.max()) + 1)))

    def objective(self, outputs: Tensor, y: Tensor) -> Classification | Regression:
        """From a model's outputs for a few examples, and the targets of those."""
        one_each = outputs.numel() == y.numel()
        shapes = f"outputs of shape {tuple(outputs.shape)} for targets of shape {tuple(y.shape)}"
        if self._task == "regression" and not one_each:
            raise UsageError(
                f"regression needs one output per target, but the model gives {shapes}"
            )
        # Two values and one output may as well be labels and a logit.
        implied = one_each and not self._task and not self._names and len(self._y.unique()) > 2
        if self._task == "regression" or implied:
            return Regression()

        classes = len(self.classes())
        if y.ndim == 1 and outputs.ndim == 2 and outputs.size(1) >= classes:
            return Classification()
        axes = class_axes(outputs, torch.full_like(y, classes - 1))
        if len(axes) > 1:
            raise UsageError(
                f"the model gives {shapes}, so the classes could lie along either of two axes; "
                "give it one spare output to tell them apart"
            )
        if not axes:
            hint = f"; {_OR_REGRESSION}" * (not self._names)
            raise UsageError(f"the model must score {classes} classes, but gives {shapes}{hint}")
        return Classification(axes[0])
