"""How the honest updates lie around their mean."""

import numpy as np


def centred(honest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and each row's offset from it, in float64 so that their squares stay finite."""
    mean = honest.mean(axis=0, dtype=np.float64)
    return mean, honest - mean


def deviation(offsets: np.ndarray) -> np.ndarray:
    """The sample standard deviation of each coordinate; 0 for a single row."""
    return np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / max(len(offsets) - 1, 1))


def norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...j,...j->...", rows, rows))


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b.T` without BLAS, whose threads stay busy and whose rounding depends on threads."""
    return np.einsum("ik,jk->ij", a, b)


def heading(direction: str, mean: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A perturbation of Shejwalkar and Houmansadr, stated for updates. Its length is 1 or 0."""
    p = deviation(offsets) if direction == "std" else -mean
    return unit(np.sign(p) if direction == "sign" else p)


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / (norms(vector) or 1)


def across(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """`vector`, less its part along `direction`."""
    along = unit(direction.astype(float))
    return vector - np.einsum("i,i", vector, along) * along
