import numpy as np

from fedro_flwr.attacks._options import Index, Positive
from fedro_flwr.attacks.contract import Holdings
from fedro_flwr.attacks.function import FunctionAttack


def sleeper(
    honest: np.ndarray, *, own: np.ndarray, t: int, wake: Index = 10, factor: Positive = 5.0
) -> np.ndarray:
    """Pass for a large site, by `factor` times the step size, and from round `wake` on, reverse."""
    return own if t + 1 < wake else -own


class Sleeper(FunctionAttack):
    @property
    def needs_classes(self) -> bool:
        return False

    @property
    def step_factor(self) -> float:
        return float(self.option("factor"))

    def poison(self, data: Holdings) -> Holdings:
        return data
