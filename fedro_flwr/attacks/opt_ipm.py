from collections.abc import Callable

import numpy as np

from fedro_flwr.attacks._search import most_harmful
from fedro_flwr.attacks.ipm import ipm


def opt_ipm(honest: np.ndarray, *, f: int, rule: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The attack `ipm`, with the factor that least aligns the result with the honest mean."""
    return most_harmful(honest, f, rule, ipm(honest))
