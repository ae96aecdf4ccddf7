"""The steps towards a geometric median of n small points."""

import numpy as np

from fedro_flwr.aggregators.engine.kernels.jit import kernel
from fedro_flwr.aggregators.engine.kernels.small import lengths, matmul

_SAME = 1e-12  # Points closer than this share of the median distance count as one.


@kernel
def look(points: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances from z to the points, and unit vectors towards them (0 at z itself)."""
    towards = points - z
    distances = lengths(towards)
    for i, distance in enumerate(distances):
        for k in range(len(z) if distance else 0):
            towards[i, k] /= distance
    return distances, towards


@kernel
def _step(points: np.ndarray, masses: np.ndarray, distances: np.ndarray, same: float) -> np.ndarray:
    n = len(points)
    offsets = points - points[distances.argmin()]
    cone, closest = np.zeros(n), np.inf
    for i, length in enumerate(lengths(offsets)):
        if length <= same:
            cone[i] = masses[i]
        else:
            closest = min(closest, distances[i])
    weights, held = np.zeros((1, n)), cone.sum()
    for i in range(n):
        weights[0, i] = 0 if cone[i] else masses[i] * closest / distances[i]
    pull = lengths(matmul(weights, offsets))[0] / closest
    if 2 * held >= masses.sum() or pull <= held:
        return cone / held
    return weights[0] * ((1 - held / pull) / weights.sum()) + cone / pull


def weiszfeld(points: np.ndarray, masses: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The weights of the next iterate.

    Weiszfeld bounds every distance by a parabola, which fails at a point and is slow near one.
    Here the nearest point keeps its exact cone, so the iterate can land on it or leave it.
    """
    distances = lengths(points - z)
    return _step(points, masses, distances, _SAME * np.sort(distances)[(len(points) - 1) // 2])
