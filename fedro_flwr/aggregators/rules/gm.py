from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.small import lengths, matmul
from fedro_flwr.aggregators.engine.kernels.weiszfeld import look, weiszfeld
from fedro_flwr.aggregators.rows import Outcome, Rows

# The tolerance on the mean of the unit vectors towards the points. That mean is 0 at the median.
_TOLERANCE = 1e-9
_STRAIGHT = 1e-7  # Angles below this are lost in the inner products.
_PLAIN_STEPS, _MOST_STEPS = 30, 100


@dataclass(frozen=True)
class GeometricMedian(Rule):
    """The point with the least sum of distances to the rows; the midpoint if there are many.

    The sum itself is never computed, because one far outlier would drown it. Only directions are.
    """

    needs_fhat = False
    needs_capped_weights = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        middle = np.sort(rows.squared_distances)[:, rows.n // 2].argmin()
        points = rows.points - rows.points[middle]
        distances, towards = look(points, points[middle])
        axis = towards[distances.argmax()]
        cosines = (towards * axis).sum(axis=1)
        if (sine := lengths(towards - cosines[:, None] * axis).max()) > _STRAIGHT:
            # Near a line the sum is flat, by the square of the angle, and so is its gradient.
            return rows.mean(_median_weights(points, rows.masses, max(_TOLERANCE * sine**2, 1e-15)))
        order = (distances * cosines).argsort(kind="stable")
        before = rows.masses[order].cumsum()
        middles = [np.searchsorted(before, before[-1] / 2, side) for side in ("left", "right")]
        return rows.mean(np.isin(np.arange(rows.n), order[middles]))


def _median_weights(points: np.ndarray, masses: np.ndarray, tolerance: float) -> np.ndarray:
    """Weiszfeld's iteration from the origin, helped by Newton's method where it crawls."""
    z = np.zeros(points.shape[1])
    for step in range(_MOST_STEPS):
        weights = weiszfeld(points, masses, z)
        previous, z = z, matmul(weights[None], points)[0]
        distances, towards = look(points, z)
        if distances.min() == 0:
            if np.array_equal(z, previous):
                break
        elif lengths(matmul(masses[None], towards))[0] < tolerance * masses.sum():
            break
        elif step >= _PLAIN_STEPS:
            z = _newton(points, masses, z)
    return weights


def _newton(points: np.ndarray, masses: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The best point in Newton's direction, found by bisecting on the slope."""
    distances, towards = look(points, z)
    curvature = masses * distances.min() / distances
    hessian = curvature.sum() * (1 + 1e-14) * np.eye(len(z)) - towards.T * curvature @ towards
    step = distances.min() * np.linalg.solve(hessian, masses @ towards)
    low, high = 0.0, 2.0
    for _ in range(40):
        middle = (low + high) / 2
        downhill = masses @ look(points, z + middle * step)[1] @ step > 0
        low, high = (middle, high) if downhill else (low, middle)
    return z + low * step
