"""A small faithful copy of the rows: their distances, and n + 1 points that have those distances.

One pass over the models gives their inner products. Every rule that looks only at distances then
runs on what follows from those, whatever d is.

Inner products lose precision with the distance from the point they are measured from. So that point
is one of the majority's rows, which keeps a common offset and far outliers from costing anything.
"""

from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.engine.cached import Cached
from fedro_flwr.aggregators.engine.cpu import ArraySource
from fedro_flwr.aggregators.engine.kernels.gram import ROUGHNESS
from fedro_flwr.aggregators.engine.kernels.small import directions, distances_from
from fedro_flwr.aggregators.engine.source import NotFiniteError, Source

_OFF_CENTRE = 16.0**2  # How much worse than the best centre a centre may be, squared.
_UNDERFLOW = float(np.finfo(np.float32).tiny)  # The most that a rough term can lose to underflow.


@dataclass(frozen=True)
class Geometry:
    """The geometry of the rows and of w, which comes last."""

    unit: float  # The true length of 1 here, which is a power of two near the rows' spread.
    _products: np.ndarray  # The inner products of the rows, each divided by 2 to its exponent.
    _exponents: np.ndarray

    @Cached
    def squared_distances(self) -> np.ndarray:
        scales = np.ldexp(np.sign(self._products.diagonal()), self._exponents)
        return distances_from(self._products, scales)

    @Cached
    def points(self) -> np.ndarray:
        """The points, in at most n dimensions. Unlike the distances, they take time cubic in n."""
        lengths = np.ldexp(np.sqrt(self._products.diagonal()), self._exponents)
        return directions(self.cosines) * lengths[:, None]

    @property
    def cosines(self) -> np.ndarray:
        """The cosines between the rows, as seen from the row that the products start from."""
        lengths = np.sqrt(self._products.diagonal())
        divisors = np.where(lengths > 0, lengths, 1)
        return self._products / (divisors[:, None] * divisors)


def embed(source: Source) -> Geometry:
    """The rows' geometry. Raises NotFiniteError if any row holds NaN or an infinity."""
    n, centre, tried = source.n, _guess_centre(source), set()
    while True:
        geometry = _seen_from(source, centre)
        tried.add(centre)
        reach = np.partition(geometry.squared_distances[:n, :n], n // 2)[:, n // 2]
        best = int(reach.argmin())
        if reach[centre] / _OFF_CENTRE <= reach[best] or best in tried:
            return geometry
        centre = best


def distance_bounds(source: Source) -> tuple[np.ndarray, np.ndarray] | None:
    """Lower and upper bounds on the squared distances, in about half the time of `embed`."""
    if source.double or not isinstance(source, ArraySource):
        return None
    products = source.rough_gram(_guess_centre(source))
    if not np.isfinite(products).all():
        return None
    squares = products.diagonal()[:-1]
    both = squares[:, None] + squares
    distances = both - 2 * products[:-1, :-1]
    error = 2 * ROUGHNESS * both + 4 * source.d * _UNDERFLOW
    return distances - error, distances + error


def cosines(source: Source) -> np.ndarray:
    """The cosines between the updates, each exact however short it is. A zero update has 0."""
    return _seen_from(source, source.n).cosines[:-1, :-1]


def _guess_centre(source: Source) -> int:
    """The row nearest the median on the first few coordinates. A bad guess costs another pass."""
    x = next(source.windows(), np.zeros((source.n + 1, 0)))[:-1]
    with np.errstate(all="ignore"):
        return int(np.abs(x - np.sort(x, axis=0)[len(x) // 2]).sum(axis=1).argmin())


def _seen_from(source: Source, centre: int) -> Geometry:
    exponents = np.zeros(source.n + 1, np.intc)
    products = source.gram(centre, np.ones(source.n + 1))
    if source.double and not _moderate(np.delete(products.diagonal(), centre)):
        exponents = _exponents(source, centre)
        products = source.gram(centre, np.ldexp(1.0, -exponents))
    if not np.isfinite(products).all():
        raise NotFiniteError

    lengths = np.sqrt(products.diagonal())
    unit = _unit(sorted((exponents + np.frexp(lengths)[1])[lengths > 0].tolist()))
    return Geometry(2.0**unit, products, exponents - unit)


def _moderate(squares: np.ndarray) -> bool:
    return bool(np.all((squares > 1e-200) & (squares < 1e200)))


def _exponents(source: Source, centre: int) -> np.ndarray:
    """For each row, the power of two of its largest difference from the centre."""
    peaks = np.zeros(source.n + 1)
    with np.errstate(all="ignore"):
        for x in source.windows():
            peaks = np.maximum(peaks, np.abs(x / 2 - x[centre] / 2).max(axis=1))
    return np.frexp(peaks)[1].clip(-1000, 1000)


def _unit(exponents: list[int]) -> int:
    """Make the nearest rows' distances about 1, as far as the farthest row then stays finite."""
    if not exponents:
        return 0
    least, typical, most = exponents[0], exponents[(len(exponents) - 1) // 2], exponents[-1]
    return min(1000, max(min(typical, least + 300), most - 1000, -1000))
