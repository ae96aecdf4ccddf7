from collections.abc import Callable

import numpy as np

from fedro_flwr.attacks._spread import centred, deviation
from fedro_flwr.attacks.opt_ipm import opt_ipm


def noisy_opt_ipm(
    honest: np.ndarray,
    *,
    f: int,
    rng: np.random.Generator,
    rule: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """`opt_ipm`, with noise of a quarter of the honest deviation, so that no attacker is a copy."""
    h, d = honest.shape
    noise = np.zeros((h + f, d), honest.dtype)
    noise[h:] = deviation(centred(honest)[1]) / 4 * rng.standard_normal((f, d))
    return opt_ipm(honest, f=f, rule=lambda rows: rule(rows + noise)) + noise[h:]
