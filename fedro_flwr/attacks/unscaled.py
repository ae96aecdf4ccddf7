import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._faults import Fault
from fedro_flwr.attacks.contract import Holdings


def unscaled(honest: np.ndarray, *, own: np.ndarray, factor: Positive = 100.0) -> np.ndarray:
    """What a site learns from inputs like raw pixels, whose mean and deviation are `factor`."""
    return own


class Unscaled(Fault):
    def poison(self, data: Holdings) -> Holdings:
        return data._replace(rescaling=(self.option("factor"), self.option("factor")))
