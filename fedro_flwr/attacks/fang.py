import numpy as np

from fedro_flwr._util.options import Positive


def fang(honest: np.ndarray, *, f: int, rng: np.random.Generator, b: Positive = 2.0) -> np.ndarray:
    """Per coordinate, up to a factor b past the honest extreme that is against the honest sum
    (Fang et al., 2020: the attack on the trimmed mean, with full knowledge).
    """
    downwards = honest.sum(axis=0) > 0
    extreme = np.where(downwards, honest.min(axis=0), honest.max(axis=0))
    farthest = np.where(downwards == (extreme > 0), extreme / b, extreme * b)
    draws = rng.random((f, len(extreme)), np.float32)
    return (extreme + draws * (farthest - extreme)).astype(honest.dtype)
