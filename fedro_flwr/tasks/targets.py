"""Whether a data set's targets are labels or quantities. Where that is in doubt, we ask."""

import logging

import torch
from torch import Tensor

from fedro_flwr.data.label import advice_for_rows
from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.loading import Data
from fedro_flwr.training.objectives import PADDING, Classification, Regression, class_axes

MOST_CLASSES = 1_000_000

_OR_REGRESSION = "if they are quantities, add data.task=regression"


class Targets:
    def __init__(self, data: Data, source: str, task: str | None) -> None:
        self._y = y = torch.cat([data.train.y, data.test.y])
        self._names, self._source, self._task = data.classes, source, task
        self._unit = data.label.unit if data.label and not data.label.classes else None
        if not (finite := y.isfinite()).all():
            raise UsageError(f"{int((~finite).sum()):,} targets of {source} are NaN or infinite")
        if self._unit or (task is None and y.is_floating_point() and (y != y.round()).any()):
            self._task = "regression"

    def outputs(self) -> int:
        """Return the number of outputs that a model should have."""
        return self._y[0].numel() if self._task == "regression" else len(self.classes())

    def classes(self) -> tuple[str, ...]:
        y = self._y if self._y.ndim == 1 else self._y[self._y != PADDING]
        if y.is_floating_point() or y.min() < 0 or y.max() >= MOST_CLASSES:
            self._refuse_rows_of_flags()
            raise UsageError(
                f"{self._source} must label each example with a whole number from 0 to "
                f"{MOST_CLASSES - 1:,}, in an integer dtype, but {_fault(y)}; "
                f"{_OR_REGRESSION}"
            )
        return self._names or tuple(map(str, range(int(y.max()) + 1)))

    def objective(self, outputs: Tensor, y: Tensor) -> Classification | Regression:
        """Choose the objective from a model's outputs for a few examples, and their targets."""
        one_each = outputs.numel() == y.numel()
        shapes = f"outputs of shape {tuple(outputs.shape)} for targets of shape {tuple(y.shape)}"
        if self._task == "regression" and not one_each:
            raise UsageError(
                f"regression needs one output per target, but the model gives {shapes}"
            )
        # With only two values, the targets may be labels and the single output a logit.
        implied = one_each and not self._task and not self._names and len(self._y.unique()) > 2
        if self._task == "regression" or implied:
            return Regression(self._unit or 1.0)

        classes = len(self.classes())
        if y.ndim == 1 and outputs.ndim == 2 and outputs.size(1) >= classes:
            self._warn_of_gaps(classes)
            return Classification()
        axes = class_axes(outputs, torch.full_like(y, classes - 1))
        if len(axes) > 1:
            raise UsageError(
                f"the model gives {shapes}, so the classes could lie along either of two axes; "
                "give it one spare output to tell them apart"
            )
        if not axes:
            self._refuse_rows_of_flags()
            hint = f"; {_OR_REGRESSION}" if not self._names else ""
            raise UsageError(f"the model must score {classes} classes, but gives {shapes}{hint}")
        return Classification(axes[0])

    def _refuse_rows_of_flags(self) -> None:
        y = self._y
        if y.ndim == 2 and y.size(1) > 1 and ((y == 0) | (y == 1)).all():
            advice = advice_for_rows(y.cpu().numpy())
            raise UsageError(f"{self._source} must give each example one label, but {advice}")

    def _warn_of_gaps(self, classes: int) -> None:
        """Warn if many classes never occur, since the targets may be quantities such as ages."""
        absent = classes - len(self._y.unique())
        if not self._task and not self._names and absent >= max(10, classes / 5):
            logging.getLogger(__name__).warning(
                f"warning: the targets of {self._source} are taken for {classes} classes, of which "
                f"{absent} never occur; {_OR_REGRESSION}, or else data.task=classification"
            )


def _fault(y: Tensor) -> str:
    """Say why the targets are not labels, and how to mend them."""
    low, high = y.min().item(), y.max().item()
    if (low, high) == (-1, 1) and (y.abs() == 1).all():
        return "its labels are -1 and +1: return (y > 0) as integers"
    if low < 0 or high >= MOST_CLASSES:
        return f"it has the label {low if low < 0 else high}: number the classes from 0"
    if len(fractions := y[y != y.round()]):
        return f"it has the label {fractions[0].item():g}: number the classes from 0"
    return f"its labels are {str(y.dtype).removeprefix('torch.')}: convert them to int64"
