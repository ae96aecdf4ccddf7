"""The few passes over the clients' models from which every rule is built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import shake_128
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

Vector: TypeAlias = Any
"""A flat model: an ndarray, or a tensor when the rows are on a GPU."""

Result = TypeVar("Result")

# The period of a projection's signs. It is prime, so it never repeats with the width.
PERIOD = 4099


class NotFiniteError(ValueError):
    """A pass met NaN or an infinity."""


def like(w: Vector, values: np.ndarray) -> Vector:
    """Values from the host, as the kind of vector that w is."""
    return values if isinstance(w, np.ndarray) else w.new_tensor(values)


def saturated(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cut the values, in place, to the range that `dtype` can hold."""
    largest = np.finfo(dtype).max
    return values.clip(-largest, largest, out=values)


class Projection(NamedTuple):
    """Random directions. Cosines between projections on them are off by about 1/√width.

    Value p of a vector goes, times sign p % PERIOD, to place p % width.
    """

    width: int  # The width is a power of two.
    key: int | None = None  # Whoever knows the key can move a model in ways that stay unseen.
    is_sampled: bool = False  # Whether a sample of each large array may stand for all of it.

    @property
    def signs(self) -> np.ndarray:
        return _signs(self.key)


@lru_cache(maxsize=16)
def _signs(key: int | None) -> np.ndarray:
    """The signs come from a hash, which no upgrade changes, since stored projections need them."""
    text = b"signs" if key is None else b"signs %d" % key
    return 1 - 2.0 * (np.frombuffer(shake_128(text).digest(PERIOD), np.uint8) & 1)


class Sketch(NamedTuple):
    """A few numbers about each update, which is a row less w."""

    lengths: np.ndarray
    along_w: np.ndarray  # Each update's inner product with w.
    projections: np.ndarray
    peaks: np.ndarray  # Each update's greatest absolute value, or inf if its square overflows.


class ModelSketch(NamedTuple):
    """A few numbers about w. Arrays that the replies leave unchanged for now are projected too."""

    size: int  # The number of values in the arrays that the rule sees.
    length: float  # The length of the arrays that the rule sees.
    projected: int  # The number of values that were projected.
    projection: np.ndarray


class Source(ABC):
    """The models x_0 ... x_{n-1} where they lie in memory, and the server's model w as row n."""

    n: int
    d: int
    double: bool  # Whether the rows are float64, whose squares can overflow float64 itself.

    @abstractmethod
    def take(self, order: Sequence[int]) -> "Source":
        """A source with the same w, and the rows that `order` names."""

    @abstractmethod
    def including(self, model: Vector) -> "Source":
        """These rows, and `model` after them."""

    @abstractmethod
    def windows(self) -> Iterator[np.ndarray]:
        """All n + 1 rows on the host, some columns at a time. The first window is narrow."""

    def scan(self, work: Callable[[slice, np.ndarray], Result]) -> list[Result]:
        """Call `work` with some columns at a time, and with the n updates there, on the host.

        Calls may run side by side, and must not keep their tile. An update is a row less w, cut to
        the range of floats.
        """
        results, at = [], 0
        for x in self.windows():
            if not np.isfinite(x).all():
                raise NotFiniteError
            with np.errstate(over="ignore"):
                tile = saturated(x[:-1] - x[-1], x.dtype)
            results.append(work(slice(at, at := at + x.shape[1]), tile))
        return results

    @abstractmethod
    def gram(self, centre: int, scales: np.ndarray) -> np.ndarray:
        """The inner products of all n + 1 vectors scales[i] * (row i - row centre), in float64."""

    @abstractmethod
    def mix(self, weights: np.ndarray) -> Vector:
        """`weights @ rows`, for (m, n + 1) weights whose rows sum to 1."""

    @abstractmethod
    def sketch(self, projection: Projection) -> Sketch: ...

    @abstractmethod
    def sketch_of_w(self, projection: Projection) -> ModelSketch: ...

    @abstractmethod
    def trim(
        self,
        mixing: np.ndarray | None,
        keep: int,
        near_median: bool,
        count: bool,
        weights: np.ndarray | None = None,
    ) -> tuple[Vector, np.ndarray]:
        """Per coordinate, the mean of `keep` values of the models, or of `mixing @ rows`.

        They are the middle values, or those nearest the median. With `count`, the second result
        says how many of each row's values were kept. `weights` sum to 1, and weigh the mean.
        """
