from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedro_flwr._util.trees import as_array
from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.small import lengths, squared_distances
from fedro_flwr.aggregators.engine.source import like, saturated
from fedro_flwr.aggregators.engine.threads import spread
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise, shrinkage
from fedro_flwr.errors import positive

_PIECE = 2**16  # Each piece of the noise has its own generator, so threads can share the work.


@dataclass(frozen=True)
class FLAME(Rule):
    """Keep the majority whose models are closest in angle, clip their updates to the median length
    S, and add Gaussian noise of deviation `noise` times S to their mean (Nguyen et al., 2022).
    """

    needs_fhat = False
    finds_attackers = True
    needs_secret = True

    noise: float = 0.001

    def __post_init__(self) -> None:
        if self.noise != 0:
            positive("noise", self.noise)

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        rows = rows.including(rows.w * 0)  # The models' angles are measured from this last row.
        distances = _cosine_distances(rows.points[:-1] - rows.points[-1])
        weights = np.append(majority_cluster(distances), 0) * rows.masses
        limit = float(np.median(rows.norms[:-1]))
        outcome = rows.sum(weights / weights.sum() * shrinkage(rows.norms, limit))
        if not (deviation := float(self.noise) * limit * rows.unit):
            return outcome
        model = as_array(outcome.model)
        _add_noise(model, min(deviation, float(np.finfo(model.dtype).max)), context.rng)
        return replace(outcome, model=like(outcome.model, model))


def majority_cluster(distances: np.ndarray) -> np.ndarray:
    """The first cluster of over half the points that single linkage forms, as a mask.

    That is what HDBSCAN finds with `min_samples=1`, one cluster allowed, and that least size.
    """
    n = len(distances)
    order, gaps, reach = np.zeros(n, int), np.zeros(n), distances[0]
    is_taken = np.arange(n) == 0
    # In the order of Prim's algorithm, each cluster is a run of points with small gaps.
    for k in range(1, n):
        order[k] = nearest = np.where(is_taken, np.inf, reach).argmin()
        gaps[k], is_taken[nearest] = reach[nearest], True
        reach = np.minimum(reach, distances[nearest])
    widest = sliding_window_view(gaps[1:], n // 2).max(axis=1, initial=0).min()
    runs = np.cumsum(gaps > widest)
    return (runs == runs[n // 2])[order.argsort()]


def _cosine_distances(models: np.ndarray) -> np.ndarray:
    """1 - cosine, from chords, which keep small angles exact. A zero model has a cosine of 0."""
    sizes = lengths(models)
    distances = squared_distances(models / np.where(sizes > 0, sizes, 1)[:, None]) / 2
    distances[sizes == 0] = distances[:, sizes == 0] = 1
    return denoise(distances)


def _add_noise(model: np.ndarray, deviation: float, rng: np.random.Generator) -> None:
    @np.errstate(over="ignore")
    def add(job: tuple[int, np.random.Generator]) -> None:
        start, own = job
        piece = model[start : start + _PIECE]
        piece += own.standard_normal(len(piece)) * deviation
        saturated(piece, piece.dtype)

    starts = range(0, len(model), _PIECE)
    spread(add, [*zip(starts, rng.spawn(len(starts)), strict=True)])
