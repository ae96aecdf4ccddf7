"""How far the server's result was from the honest mean, in the terms of Definition 1."""

from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.flat import flatten
from fedro_flwr._util.resident import Resident
from fedro_flwr._util.trees import as_array
from fedro_flwr.attacks.contract import Model
from fedro_flwr.theory.measured import error_ratio


class HonestSpread(NamedTuple):
    mean: np.ndarray
    spread: float  # The mean squared distance from `mean`. It is not finite if any model is not.

    @staticmethod
    @np.errstate(all="ignore")
    def of(models: list[Model]) -> "HonestSpread":
        """Sum one model at a time, measured from the first so that a common offset cancels."""
        on_gpu = [model.floats for model in models if isinstance(model, Resident)]
        if len(on_gpu) == len(models):
            first, others = on_gpu[0].double(), iter(on_gpu[1:])
        else:
            first, others = flatten(models[0]).astype(np.float64), map(flatten, models[1:])
        total, squares = first * 0, 0.0
        for vector in others:
            offset = vector - first
            total += offset
            squares += _square(offset)
        total /= len(models)
        spread = squares / len(models) - _square(total)
        return HonestSpread(as_array(first + total), 0.0 if spread < 0 else spread)

    @np.errstate(all="ignore")
    def error_ratio(self, model: Model) -> float:
        """The κ that this round needed. 0/0 is 0."""
        if not self.spread:
            return error_ratio(self.mean[None], flatten(model))
        return _square(flatten(model) - self.mean) / self.spread


def _square(vector: Any) -> float:
    if not isinstance(vector, np.ndarray):
        return float(vector @ vector)
    # This avoids BLAS, whose threads would compete with torch's.
    return float(np.einsum("i,i", vector, vector))
