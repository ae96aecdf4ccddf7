from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.small import matmul
from fedro_flwr.aggregators.engine.kernels.updates import sum_of_signs
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.rules._coordinates import moved


@dataclass(frozen=True)
class RobustLearningRate(Rule):
    """The mean, negated in each coordinate where the sum of the updates' signs is below f̂ + 1 in
    size (Ozdayi et al., 2021). It limits no length, so one client can move it anywhere.
    """

    # The rule goes by coordinates, but a server must not let it negate running statistics.
    per_coordinate = False

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        weights = rows.masses / rows.masses.sum()

        def update(span: slice, tile: np.ndarray) -> np.ndarray:
            is_agreed = abs(sum_of_signs(tile)) > context.fhat
            return matmul(weights[None], tile)[0] * (2.0 * is_agreed - 1)

        return Outcome(moved(rows, update), rows.shares(weights))
