import numpy as np


def runaway(honest: np.ndarray, *, f: int, w: np.ndarray, t: int) -> np.ndarray:
    """Theorem 3's attacker (Appendix C): upload n |honest model| + t, with t counted from 0.

    The honest clients of the theorem all hold one model. Here it is their mean.
    """
    model = (len(honest) + f) * np.abs(w + honest.mean(axis=0)) + t
    return (model - w).astype(honest.dtype, copy=False)
