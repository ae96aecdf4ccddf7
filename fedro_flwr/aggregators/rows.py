"""The clients' updates x_k - w, as rules see them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators.geometry import Geometry, embed
from fedro_flwr.aggregators.kernels.small import lengths, matmul, squared_distances
from fedro_flwr.aggregators.ordering import canonical_groups
from fedro_flwr.aggregators.source import Source, Vector


class Outcome(NamedTuple):
    model: Vector  # w + update, summed inside the kernels so that it is rounded only once
    shares: np.ndarray | None  # of each client, in the order given
    state: Vector | None = None


@dataclass(frozen=True)
class _Clients:
    """What all Rows made from one round's replies have in common."""

    source: Source  # in canonical order
    groups: list[list[int]]  # the clients behind its rows, identical ones together
    explain: bool

    @cached_property
    def geometry(self) -> Geometry:
        return embed(self.source)

    def shares(self, of_rows: np.ndarray) -> np.ndarray | None:
        if not self.explain:
            return None
        order, sizes = np.concatenate(self.groups), np.array([len(g) for g in self.groups])
        by_group = np.add.reduceat(of_rows[: len(order)], sizes.cumsum() - sizes) / sizes
        return by_group.repeat(sizes)[order.argsort()]


@dataclass(frozen=True)
class Rows:
    """n updates. Steps only change how they are mixed from the clients'; none is ever stored."""

    _clients: _Clients
    _weights: np.ndarray | None = None  # (n, clients + 1), the last for w. None: not mixed

    @staticmethod
    def of(source: Source, explain: bool = True) -> "Rows":
        """With `explain`, outcomes say what share each client had."""
        groups = canonical_groups(source)
        return Rows(_Clients(source.take([i for group in groups for i in group]), groups, explain))

    @property
    def n(self) -> int:
        return self._clients.source.n if self._weights is None else len(self._weights)

    @cached_property
    def w(self) -> Vector:
        source = self._clients.source
        return source.mix(np.eye(1, source.n + 1, source.n))[0]

    # Geometry. All lengths are in multiples of `unit`.

    @property
    def unit(self) -> float:
        return self._clients.geometry.unit

    @cached_property
    def points(self) -> np.ndarray:
        """n points in at most n dimensions, as far from each other as the rows are."""
        points = self._clients.geometry.points
        return points[:-1] if self._weights is None else matmul(self._weights, points)

    @cached_property
    def squared_distances(self) -> np.ndarray:
        return denoise(squared_distances(self.points))

    @property
    def norms(self) -> np.ndarray:
        return lengths(self.points - self._clients.geometry.points[-1])

    # New rows.

    def mixed(self, matrix: np.ndarray) -> "Rows":
        """`matrix @ rows`, for a matrix whose rows sum to 1."""
        return replace(self, _weights=self._over_clients(matrix))

    def clipped(self, norm: float) -> "Rows":
        """These updates, each shortened to at most `norm`."""
        factors = shrinkage(self.norms, norm)
        weights = self._over_clients(np.diag(factors))
        weights[:, -1] += 1 - factors
        return replace(self, _weights=weights)

    def including(self, model: Vector) -> "Rows":
        """These rows and one more, `model - w`, which belongs to no client."""
        source = self._clients.source.including(model)
        weights = np.insert(self._over_clients(np.eye(self.n)), -1, 0, axis=1)
        weights = np.vstack([weights, np.eye(1, source.n + 1, source.n - 1)])
        return Rows(replace(self._clients, source=source), weights)

    # Results.

    def mean(self, weights: np.ndarray) -> Outcome:
        """The weighted mean. A client's share is its weight."""
        weights = self._over_clients(weights[None] / weights.sum())
        return Outcome(self._clients.source.mix(weights)[0], self._clients.shares(weights[0]))

    def trimmed_mean(self, keep: int, near_median: bool = False) -> Outcome:
        """Per coordinate, the mean of the middle `keep` values, or of those nearest the median.

        A client's share is the fraction of its coordinates that were kept.
        """
        source, explain = self._clients.source, self._clients.explain
        model, kept = source.trim(self._weights, keep, near_median, explain)
        if not explain:
            return Outcome(model, None)
        return Outcome(
            model, self._clients.shares(self._over_clients(kept[None])[0] / max(source.d, 1))
        )

    def stacked(self) -> Vector:
        """The updates as an (n, d) array. Unlike all else here, this takes n models of memory."""
        return self._clients.source.mix(self._over_clients(np.eye(self.n))) - self.w

    def _over_clients(self, matrix: np.ndarray) -> np.ndarray:
        """Turn weights on these rows into weights on the clients' models and w."""
        if self._weights is None:
            return np.concatenate([matrix, np.zeros((len(matrix), 1))], axis=1)
        return matmul(np.ascontiguousarray(matrix), self._weights)


def shrinkage(lengths: np.ndarray, limit: float) -> np.ndarray:
    """min(1, limit / length), where a length of 0 is left alone."""
    return np.divide(limit, lengths, out=np.ones(len(lengths)), where=lengths > limit)


def denoise(values: np.ndarray) -> np.ndarray:
    """Round to 40 bits, so that what is equal in exact arithmetic compares equal."""
    return ((values.view(np.int64) + 2**11) & -(2**12)).view(np.float64)
