import numpy as np

from fedro_flwr.attacks._spread import centred, norms


def insider(honest: np.ndarray, *, own: np.ndarray) -> np.ndarray:
    """The attacker that knows `fhat=auto` and its validation set.

    `own` was trained on flipped labels mixed with that set, so the validation loss speaks for it.
    Each row is pulled to within the honest rows' median distance of their mean, so distance does
    not speak against it.
    """
    mean, offsets = centred(honest)
    radius, away = np.median(norms(offsets)), norms(own - mean)
    pull = np.divide(radius, away, out=np.ones(len(own)), where=away > radius)
    return (mean + pull[:, None] * (own - mean)).astype(honest.dtype)
