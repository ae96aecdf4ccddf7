from collections.abc import Callable

import numpy as np

from fedro_flwr.attacks._search import most_harmful
from fedro_flwr.attacks.alie import alie


def opt_alie(honest: np.ndarray, *, f: int, rule: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The attack `alie`, with the z that moves this round's result farthest its way."""
    return most_harmful(honest, f, rule, alie(honest, f=f))
