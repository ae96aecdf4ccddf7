import math

import numpy as np

from fedro_flwr._util.options import Number
from fedro_flwr.attacks._spread import across, unit
from fedro_flwr.attacks.alie import largest_unnoticed


def rop(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    state: np.ndarray | None,
    z: Number | None = None,
    angle: Number = 270.0,
    memory: Number = 0.9,
    relocation: Number = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The last aggregate, plus a length z at an angle to the way the model is going (Ozfatura et
    al., 2024). The state is the last w.
    """
    mean = honest.mean(axis=0, dtype=np.float64)
    last = np.zeros_like(mean) if state is None else w - state
    reference = mean if state is None else memory * last + (1 - memory) * mean
    # The sign is reversed because an update is a negative gradient.
    sideways = -unit(across(np.ones_like(mean), reference))
    theta, z = math.radians(angle), largest_unnoticed(len(honest), f) if z is None else z
    push = z * (math.sin(theta) * sideways + math.cos(theta) * unit(reference))
    return (relocation * last + (1 - relocation) * mean + push).astype(honest.dtype), w
