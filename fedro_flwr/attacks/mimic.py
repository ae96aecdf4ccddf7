import numpy as np

from fedro_flwr.attacks._options import OptionalIndex
from fedro_flwr.attacks._spread import centred, inner


def mimic(honest: np.ndarray, *, client: OptionalIndex = None) -> np.ndarray:
    """A copy of one honest update, so that its data counts too much (Karimireddy et al., 2022).

    It is the one farthest out along the round's main axis of variance, or else row `client`,
    counted round again if fewer took part.
    """
    if client is None:
        _, offsets = centred(honest)
        products = inner(offsets, offsets)
        along = np.linalg.eigh(products)[1][:, -1] if np.isfinite(products).all() else 0
        client = int(np.argmax(np.abs(along)))
    return honest[client % len(honest)].copy()
