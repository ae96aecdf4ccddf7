import numpy as np

from fedro_flwr.attacks._spread import centred, deviation
from fedro_flwr.attacks.ipm import ipm


def noisy_ipm(honest: np.ndarray, *, f: int, rng: np.random.Generator) -> np.ndarray:
    """`ipm`, with noise of half the honest deviation for each attacker, so that none is a copy."""
    noise = rng.standard_normal((f, honest.shape[1]), dtype=np.float32)
    return (ipm(honest) + deviation(centred(honest)[1]) / 2 * noise).astype(honest.dtype)
