"""How far the server's result was from the honest mean, in the terms of Definition 1."""

from typing import NamedTuple

import numpy as np

from fedro_flwr._util.flat import flatten
from fedro_flwr.attacks.contract import Model
from fedro_flwr.theory.measured import error_ratio


class HonestSpread(NamedTuple):
    mean: np.ndarray
    spread: float  # the mean squared distance from `mean`; not finite if any model is not

    @staticmethod
    @np.errstate(all="ignore")
    def of(models: list[Model]) -> "HonestSpread":
        """One model at a time, measured from the first so that a common offset cancels."""
        first = flatten(models[0]).astype(np.float64)
        total, squares = first * 0, 0.0
        for model in models[1:]:
            offset = flatten(model) - first
            total += offset
            squares += _square(offset)
        total /= len(models)
        spread = squares / len(models) - _square(total)
        return HonestSpread(first + total, 0.0 if spread < 0 else spread)

    @np.errstate(all="ignore")
    def error_ratio(self, model: Model) -> float:
        """The κ that this round needed. 0/0 is 0."""
        if not self.spread:
            return error_ratio(self.mean[None], flatten(model))
        return _square(flatten(model) - self.mean) / self.spread


def _square(vector: np.ndarray) -> float:
    return float(np.einsum("i,i", vector, vector))  # not BLAS, whose threads would fight torch's
