from statistics import NormalDist

import numpy as np

from fedro_flwr.attacks._options import OptionalNumber
from fedro_flwr.attacks._spread import centred, deviation


def alie(honest: np.ndarray, *, f: int, z: OptionalNumber = 1.5) -> np.ndarray:
    """A little is enough: z standard deviations below the honest mean (Baruch et al., 2019).

    With `z=None` it is theirs: the largest z that leaves enough honest values farther out for the
    attackers to have a majority with them.
    """
    if z is None:
        h = len(honest)
        supporters = max((h + f) // 2 + 1 - f, 1)
        z = NormalDist().inv_cdf(1 - supporters / h) if supporters < h else 0.0
    mean, offsets = centred(honest)
    return (mean - z * deviation(offsets)).astype(honest.dtype)
