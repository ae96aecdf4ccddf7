import numpy as np

from fedro_flwr._util.options import Direction
from fedro_flwr.attacks._spread import centred, heading, inner


def min_max(honest: np.ndarray, *, direction: Direction = "std") -> np.ndarray:
    """As far from the honest mean as can be, while no farther from any honest update than two
    honest updates are from each other (Shejwalkar and Houmansadr, 2021).
    """
    mean, offsets = centred(honest)
    p = heading(direction, mean, offsets)
    products, along = inner(offsets, offsets), inner(offsets, p[None])[:, 0]
    squares = products.diagonal()
    limit = (squares[:, None] + squares - 2 * products).max()
    # For each honest offset, solve |γp - offset|² = limit. The smallest γ meets every limit.
    gamma = (along + np.sqrt(along**2 + limit - squares)).min()
    return (mean + gamma * p).astype(honest.dtype)
