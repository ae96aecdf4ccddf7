import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._faults import Fault


def big_step(honest: np.ndarray, *, own: np.ndarray, factor: Positive = 100.0) -> np.ndarray:
    """What a site learns with `factor` times the step size."""
    return own


class BigStep(Fault):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.step_factor = float(self.option("factor"))
