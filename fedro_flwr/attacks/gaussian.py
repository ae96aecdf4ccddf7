import math

import numpy as np
from numpy.typing import DTypeLike

from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr._util.options import Positive
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Model, View
from fedro_flwr.attacks.function import FunctionAttack

VARIANCE = 5.0


def gaussian(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    rng: np.random.Generator,
    variance: Positive = VARIANCE,
) -> np.ndarray:
    """The paper's attack: each uploaded model is its own draw from N(0, variance)."""
    return (_noise(rng, (f, len(w)), np.float32, variance) - w).astype(honest.dtype, copy=False)


def noisy_model(like: Model, seed: int, t: int, client: int, variance: float = VARIANCE) -> Model:
    """The model that one Gaussian attacker uploads, drawn with its own generator."""
    w, rng = flatten(like), generator(seed, "gaussian", t, client)
    return unflatten(_noise(rng, w.shape, w.dtype, variance), like)


def _noise(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike, variance: float
) -> np.ndarray:
    return math.sqrt(variance) * rng.standard_normal(shape, dtype)  # type: ignore[arg-type]


class Gaussian(FunctionAttack):
    """In a simulation, each attacker sends what a `GaussianClient` in its place would."""

    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        if view.seed is None:
            return super().craft(view, state)
        options = dict(self.options)
        return [noisy_model(view.w, view.seed, view.t, k, **options) for k in view.members], state
