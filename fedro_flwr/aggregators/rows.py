"""The clients' updates x_k - w, as rules see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedro_flwr.aggregators.engine.cached import Cached
from fedro_flwr.aggregators.engine.geometry import Geometry, distance_bounds, embed
from fedro_flwr.aggregators.engine.kernels.small import lengths, matmul, squared_distances
from fedro_flwr.aggregators.engine.ordering import canonical_groups
from fedro_flwr.aggregators.engine.source import (
    ModelSketch,
    Projection,
    Result,
    Sketch,
    Source,
    Vector,
    saturated,
)


@dataclass(frozen=True)
class Outcome:
    """What a rule makes of the rows."""

    model: Vector  # w + update, summed inside the kernels so that it is rounded only once.
    shares: np.ndarray | None  # Each client's share, in the order given.
    # Each sender's vote by its id, if the rule trusts by degrees.
    votes: Mapping[str, float] = field(default_factory=dict)
    # The numbers that a user's rule wants recorded.
    numbers: Mapping[str, float] = field(default_factory=dict)
    # For each sender's id, what has cost it the most weight.
    reasons: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Clients:
    """What all Rows made from one round's replies have in common."""

    source: Source  # The clients' models, in canonical order.
    groups: list[list[int]]  # The clients behind the source's rows, with identical ones together.
    weights: np.ndarray
    explain: bool

    @Cached
    def geometry(self) -> Geometry:
        return embed(self.source)

    def shares(self, of_rows: np.ndarray, by_weight: bool) -> np.ndarray | None:
        """Identical rows split what they have between them, equally or by weight."""
        if not self.explain:
            return None
        order, sizes = np.concatenate(self.groups), np.array([len(g) for g in self.groups])
        split = self.weights / self.weights.max() if by_weight else np.ones(len(order))
        held, total = np.add.reduceat(
            [of_rows[: len(order)], split], sizes.cumsum() - sizes, axis=1
        )
        return ((held / total).repeat(sizes) * split)[order.argsort()]


@dataclass(frozen=True)
class Rows:
    """n updates. A step only changes how they are mixed from the clients', so none is stored."""

    ids: tuple[str, ...]  # Who sent each row.
    weights: np.ndarray  # How much each sender counts.
    _clients: _Clients
    # Each row's weights on the clients' models and then on w. None if the rows are not mixed.
    _mixing: np.ndarray | None = None

    @staticmethod
    def of(
        source: Source,
        ids: Sequence[str] | None = None,
        weights: Sequence[float] | None = None,
        explain: bool = True,
    ) -> "Rows":
        """The rows of `source`, in an order that follows from their contents alone.

        By default the senders are numbered, and count equally. With `explain`, outcomes say what
        share each of them had.
        """
        given = np.ones(source.n) if weights is None else np.array(weights, float)
        groups = canonical_groups(source)
        if weights is not None:
            groups = [sorted(group, key=given.__getitem__) for group in groups]
        order = [i for group in groups for i in group]
        return Rows(
            tuple(str(i) if ids is None else ids[i] for i in order),
            given[order],
            _Clients(source.take(order), groups, given[order], explain),
        )

    @property
    def n(self) -> int:
        return len(self.ids)

    @property
    def d(self) -> int:
        return self._clients.source.d

    @property
    def dtype(self) -> np.dtype:
        """The type of the values that `scan` gives."""
        return np.dtype(np.float64 if self._clients.source.double else np.float32)

    @property
    def masses(self) -> np.ndarray:
        """The weights, scaled so that equal ones are exactly 1."""
        return self.weights / self.weights.max()

    @Cached
    def w(self) -> Vector:
        source = self._clients.source
        return source.mix(np.eye(1, source.n + 1, source.n))[0]

    # Geometry. All lengths are in multiples of `unit`.

    @property
    def unit(self) -> float:
        return self._clients.geometry.unit

    @Cached
    def points(self) -> np.ndarray:
        """n points in at most n dimensions, as far from each other as the rows are."""
        points = self._clients.geometry.points
        return points[:-1] if self._mixing is None else matmul(self._mixing, points)

    @Cached
    def squared_distances(self) -> np.ndarray:
        if self._mixing is None:
            return denoise(self._clients.geometry.squared_distances[:-1, :-1])
        return denoise(squared_distances(self.points))

    def squared_distances_among(self, chosen: np.ndarray) -> tuple[np.ndarray, float]:
        """The squared distances of the masked rows, and a unit in which none overflows or is 0.

        That unit is 0 if the rows are all equal.
        """
        squares = self.squared_distances.compress(chosen, 0).compress(chosen, 1)
        if 1e-100 < squares.max() < 1e100:
            return squares, 1.0
        points = self.points[chosen] - self.points[chosen.argmax()]
        unit = np.abs(points).max()
        return squared_distances(points / (unit or 1)), unit

    def distance_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Quick bounds on the squared distances, in a unit of their own.

        There are none for mixed rows, nor among copies, whose ties no bounds could settle.
        """
        plain = self._mixing is None and len(self._clients.groups) == self.n
        return distance_bounds(self._clients.source) if plain else None

    @property
    def updates(self) -> np.ndarray:
        """The points as seen from w."""
        return self.points - self._clients.geometry.points[-1]

    @property
    def norms(self) -> np.ndarray:
        return lengths(self.updates)

    def sketched(self, projection: Projection) -> tuple[Sketch, ModelSketch]:
        """The updates and w in a few numbers each, so that rounds can be compared cheaply."""
        source = self._clients.source
        found = source.sketch(projection)
        if self._mixing is not None:
            found = Sketch(*(self._mixing[:, :-1] @ np.nan_to_num(each) for each in found))
        # The geometry is exact where a square leaves the range of floats, and it notices NaN.
        if self._mixing is not None or not all(1e-150 < x < 1e150 for x in found.lengths):
            found = found._replace(lengths=self.norms * self.unit)
        return found, source.sketch_of_w(projection)

    def scan(
        self, work: Callable[[slice, np.ndarray], Result], only: slice = slice(None)
    ) -> list[Result]:
        """`Source.scan` of these updates, or of `only` some of them."""
        source = self._clients.source
        if self._mixing is None:
            return source.take(range(self.n)[only]).scan(work)
        mixing = np.ascontiguousarray(self._mixing[only, :-1])
        return source.scan(
            lambda span, x: work(span, saturated(matmul(mixing, x), x.dtype).astype(x.dtype))
        )

    # New rows.

    def mixed(self, matrix: np.ndarray) -> "Rows":
        """`matrix @ rows`, for a square matrix whose rows sum to 1. Each row keeps its sender."""
        return replace(self, _mixing=self._over_clients(matrix))

    def pooled(self, groups: Sequence[Sequence[int]]) -> "Rows":
        """One row for each group of rows: their mean, under their joined ids and mean weight."""
        matrix, masses = np.zeros((len(groups), self.n)), self.masses
        for shares, group in zip(matrix, groups, strict=True):
            shares[group] = masses[group] / masses[group].sum()
        ids = tuple("+".join(sorted(self.ids[i] for i in group)) for group in groups)
        weights = np.array([self.weights[group].mean() for group in groups])
        return Rows(ids, weights, self._clients, self._over_clients(matrix))

    def clipped(self, norm: float) -> "Rows":
        """These updates, each shortened to at most `norm`."""
        factors = shrinkage(self.norms, norm)
        mixing = self._over_clients(np.diag(factors))
        mixing[:, -1] += 1 - factors
        return replace(self, _mixing=mixing)

    def including(self, model: Vector) -> "Rows":
        """These rows and one more, `model - w`, which belongs to no client."""
        source = self._clients.source.including(model)
        mixing = np.insert(self._over_clients(np.eye(self.n)), -1, 0, axis=1)
        mixing = np.vstack([mixing, np.eye(1, source.n + 1, source.n - 1)])
        clients = replace(self._clients, source=source)
        return Rows((*self.ids, ""), np.append(self.weights, 0), clients, mixing)

    # Results.

    def mean(self, weights: np.ndarray) -> Outcome:
        """The mean by exactly these weights. A client's share is its weight in it."""
        weights = self._over_clients(weights[None] / weights.sum())
        return Outcome(self._clients.source.mix(weights)[0], self._clients.shares(weights[0], True))

    def sum(self, factors: np.ndarray) -> Outcome:
        """The sum of the updates, each times its factor."""
        weights = self._over_clients(factors[None])
        weights[0, -1] += round(1 - factors.sum(), 14)  # A mean is exact, whatever w is.
        return Outcome(self._clients.source.mix(weights)[0], self._clients.shares(weights[0], True))

    def mean_of(self, chosen: np.ndarray) -> Outcome:
        """The mean of the rows under a mask, each by its sender's weight."""
        return self.mean(chosen * self.masses)

    def trimmed_mean(self, keep: int, near_median: bool = False) -> Outcome:
        """Per coordinate, the mean of the middle `keep` values, or of those nearest the median.

        The values are chosen by count, and averaged by weight. A client's share is the fraction of
        its coordinates that were among them.
        """
        source, explain = self._clients.source, self._clients.explain
        masses = self.masses
        weights = None if masses.min() == 1 else masses / masses.sum()
        model, survived = source.trim(self._mixing, keep, near_median, explain, weights)
        if not explain:
            return Outcome(model, None)
        fractions = self._over_clients(survived[None])[0] / max(source.d, 1)
        return Outcome(model, self._clients.shares(fractions, False))

    def shares(self, of_rows: np.ndarray) -> np.ndarray | None:
        """The clients' shares in a result to which the rows add in these proportions."""
        return self._clients.shares(
            self._over_clients(of_rows[None] / (of_rows.sum() or 1))[0], True
        )

    def stacked(self) -> Vector:
        """The updates as an (n, d) array. Unlike all else here, this takes n models of memory."""
        return self._clients.source.mix(self._over_clients(np.eye(self.n))) - self.w

    def _over_clients(self, matrix: np.ndarray) -> np.ndarray:
        """Turn weights on these rows into weights on the clients' models and w."""
        if self._mixing is None:
            return np.concatenate([matrix, np.zeros((len(matrix), 1))], axis=1)
        return matmul(np.ascontiguousarray(matrix), self._mixing)


def shrinkage(lengths: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """min(1, limit / length), where a length of 0 is left alone."""
    return np.divide(limit, lengths, out=np.ones(len(lengths)), where=lengths > limit)


def denoise(values: np.ndarray) -> np.ndarray:
    """Round to 40 bits, so that what is equal in exact arithmetic compares equal."""
    return ((values.view(np.int64) + 2**11) & -(2**12)).view(np.float64)
