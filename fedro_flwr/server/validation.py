"""The loss on the server's own examples. It is the operator's code, so it may do anything."""

import math

import numpy as np

from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.check import SERVER, Losses
from fedro_flwr.server.config import ValidationLoss
from fedro_flwr.server.model import Arrays


class Validation:
    """One round's validation loss, in which an exception counts as infinity."""

    def __init__(self, loss: ValidationLoss) -> None:
        self._loss, self._worked = loss, False
        self.fault: str | None = None

    def __call__(self, arrays: list[np.ndarray]) -> float:
        try:
            value = float(self._loss(arrays))
        except Exception as error:
            value, self.fault = math.inf, f"raised {type(error).__name__}: {error}"
        else:
            self.fault = self.fault if math.isfinite(value) else f"gave {value}"
        self._worked |= math.isfinite(value)
        return value

    def losses(self, model: Arrays) -> Losses:
        """The model's loss as the check takes it, with the server as the only site."""
        return Losses({SERVER: self([*model.values()])}, 1)

    def check(self, w: Arrays) -> None:
        """Skip the round if the loss fails even on the server's model, as no client is to blame."""
        if self.fault and not self._worked and not math.isfinite(self([*w.values()])):
            raise NoSafeResult(f"validation_loss {self.fault}")
