from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.kernels.small import lengths, matmul

_TOLERANCE = 1e-10  # on the mean of the unit vectors towards the points, which is 0 at the median
_PLAIN_STEPS, _MOST_STEPS = 30, 300


@dataclass(frozen=True)
class GeometricMedian(Rule):
    """The point with the least sum of distances to the rows; the midpoint if there are many.

    The sum itself is never computed, because one far outlier would drown it. Only directions are.
    """

    needs_fhat = False

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        points = rows.points
        middle = np.partition(rows.squared_distances, rows.n // 2)[:, rows.n // 2].argmin()
        points = points - points[middle]
        if (positions := _on_a_line(points)) is not None:
            order = positions.argsort(kind="stable")
            return rows.mean(np.isin(np.arange(rows.n), order[[(rows.n - 1) // 2, rows.n // 2]]))
        return rows.mean(_median_weights(points))


def _on_a_line(points: np.ndarray) -> np.ndarray | None:
    """The points' positions along a line through the origin, if there is such a line."""
    distances, towards = _look(points, np.zeros(points.shape[1]))
    axis = towards[distances.argmax()]
    cosines = (towards * axis).sum(axis=1)
    return distances * cosines if lengths(towards - np.outer(cosines, axis)).max() < 1e-7 else None


def _median_weights(points: np.ndarray) -> np.ndarray:
    """Weiszfeld's iteration from the origin, helped by Newton's method where it crawls."""
    z = np.zeros(points.shape[1])
    for step in range(_MOST_STEPS):
        weights = _weiszfeld(points, z)
        previous, z = z, matmul(weights[None], points)[0]
        distances, towards = _look(points, z)
        if distances.min() == 0:
            if np.array_equal(z, previous):
                break
        elif np.linalg.norm(towards.mean(axis=0)) < _TOLERANCE:
            break
        elif step >= _PLAIN_STEPS:
            z = _newton(points, z)
    return weights


def _weiszfeld(points: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The weights of the next iterate.

    Weiszfeld bounds every distance by a parabola, which fails at a point and is slow near one.
    Here the nearest point keeps its exact cone, so the iterate can land on it or leave it.
    """
    distances = lengths(points - z)
    nearest = points[distances.argmin()]
    cone = lengths(points - nearest) <= 1e-12 * np.median(distances)
    cone |= distances == 0
    if 2 * cone.sum() >= len(points):
        return cone / cone.sum()
    closest = distances[~cone].min()
    weights = np.divide(closest, distances, out=np.zeros(len(points)), where=~cone)
    pull = lengths(matmul(weights[None], points - nearest))[0] / closest
    if pull <= cone.sum():
        return cone / cone.sum()
    return (1 - cone.sum() / pull) * weights / weights.sum() + cone / pull


def _newton(points: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The best point in Newton's direction, found by bisecting on the slope."""
    distances, towards = _look(points, z)
    curvature = distances.min() / distances
    hessian = curvature.sum() * (1 + 1e-14) * np.eye(len(z)) - towards.T * curvature @ towards
    step = distances.min() * np.linalg.solve(hessian, towards.sum(axis=0))
    low, high = 0.0, 2.0
    for _ in range(40):
        middle = (low + high) / 2
        downhill = _look(points, z + middle * step)[1].sum(axis=0) @ step > 0
        low, high = (middle, high) if downhill else (low, middle)
    return z + low * step


def _look(points: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances from z to the points, and unit vectors towards them (0 at z itself)."""
    offsets = points - z
    distances = lengths(offsets)
    return distances, offsets / np.where(distances > 0, distances, 1)[:, None]
