import numpy as np

from fedro_flwr._util.options import Index, Positive
from fedro_flwr.attacks.big_step import BigStep


def sleeper(
    honest: np.ndarray, *, own: np.ndarray, t: int, wake: Index = 10, factor: Positive = 5.0
) -> np.ndarray:
    """Pass for a large site by training with `factor` times the step size. From round `wake` on,
    send the opposite update.
    """
    return own if t + 1 < wake else -own


class Sleeper(BigStep):
    is_fault = False
