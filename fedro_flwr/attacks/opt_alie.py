from collections.abc import Callable

import numpy as np

from fedro_flwr.attacks._search import most_harmful
from fedro_flwr.attacks._spread import centred, deviation
from fedro_flwr.attacks.alie import Z


def opt_alie(honest: np.ndarray, *, f: int, rule: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`alie`, with the z that moves this round's result farthest its way."""
    mean, offsets = centred(honest)
    return most_harmful(honest, f, rule, mean, push=-Z * deviation(offsets))
