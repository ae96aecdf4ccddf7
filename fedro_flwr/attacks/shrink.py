from collections.abc import Sequence

import numpy as np

from fedro_flwr._util.flat import Layer
from fedro_flwr._util.options import Positive
from fedro_flwr.attacks.composed import composed


def shrink(
    honest: np.ndarray,
    *,
    f: int,
    w: np.ndarray,
    layers: Sequence[Layer],
    t: int,
    rng: np.random.Generator,
    reach: Positive = 1.1,
) -> np.ndarray:
    """Push against the weights that feed a normalisation. Each attacker also subtracts the offset
    of a different honest client.

    The loss does not change, but the effective step size grows until training breaks.
    """
    return composed(
        honest,
        f=f,
        w=w,
        layers=layers,
        t=t,
        rng=rng,
        direction="shrink",
        where="normalised",
        reach=reach,
        disguise="fixed",
    )
