from statistics import NormalDist

import numpy as np

from fedro_flwr._util.options import Number
from fedro_flwr.attacks._spread import centred, deviation


def alie(honest: np.ndarray, *, f: int, z: Number | None = 1.5) -> np.ndarray:
    """A little is enough: z standard deviations below the honest mean (Baruch et al., 2019).

    `z=None` takes the authors' value: the largest z that leaves enough honest values farther out
    for the attackers to have a majority with them.
    """
    z = largest_unnoticed(len(honest), f) if z is None else z
    mean, offsets = centred(honest)
    return (mean - z * deviation(offsets)).astype(honest.dtype)


def largest_unnoticed(honest: int, f: int) -> float:
    supporters = max((honest + f) // 2 + 1 - f, 1)
    return NormalDist().inv_cdf(1 - supporters / honest) if supporters < honest else 0.0
