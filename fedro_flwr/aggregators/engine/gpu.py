"""Rows in a tensor on any device. Only n × n matrices and what ordering needs reach the host."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
import torch

from fedro_flwr.aggregators.engine.source import (
    ModelSketch,
    NotFiniteError,
    Projection,
    Sketch,
    Source,
    Vector,
)

_CHUNK_VALUES = 2**24  # The most values in a float64 copy of the rows.


class TensorSource(Source):
    """The rows of an (n, d) tensor. Without a w, it is zero. Sketches leave out what is `aside`."""

    def __init__(
        self,
        rows: torch.Tensor | Sequence[torch.Tensor],
        w: torch.Tensor | None = None,
        aside: Sequence[slice] = (),
    ) -> None:
        self._rows, self._aside = list(rows), aside
        self.n, self.d = len(self._rows), len(self._rows[0])
        self._w = self._rows[0].new_zeros(1).expand(self.d) if w is None else w
        self.double = self._w.dtype == torch.float64
        self._precision = torch.float64 if self.double else torch.float32

    def take(self, order: Sequence[int]) -> Source:
        return self._with([self._rows[i] for i in order])

    def including(self, model: torch.Tensor) -> Source:
        return self._with([*self._rows, model])

    def _with(self, rows: list[torch.Tensor]) -> Source:
        other = copy(self)
        other._rows, other.n = rows, len(rows)
        return other

    def windows(self) -> Iterator[np.ndarray]:
        for chunk in self._chunks(first=64):
            yield chunk.to(self._precision).cpu().numpy()

    def gram(self, centre: int, scales: np.ndarray) -> np.ndarray:
        factors = self._upload(2 * scales[:, None])
        products = self._upload(np.zeros((self.n + 1, self.n + 1)))
        for x in self._chunks():
            y = (x / 2 - x[centre] / 2) * factors
            products.addmm_(y, y.T)
        return products.cpu().numpy()

    def mix(self, weights: np.ndarray) -> Vector:
        return self._joined([_finite(y).to(self._w.dtype) for y in self._mixed(weights)])

    def sketch(self, projection: Projection) -> Sketch:
        signs, width = self._upload(projection.signs), projection.width
        sums, start = self._upload(np.zeros((self.n, width + 3))), 0
        for x in self._chunks():
            updates, stop = x[:-1] - x[-1], start + x.shape[1]
            for span in self._aside:
                updates[:, max(0, span.start - start) : max(0, span.stop - start)] = 0
            sums[:, -3] += updates.square().sum(1)
            sums[:, -2] += updates @ x[-1]
            sums[:, -1] = torch.cat([sums[:, -1:], updates.abs()], dim=1).amax(1)
            updates *= signs[torch.arange(start, stop, device=x.device) % len(signs)]
            padded = torch.nn.functional.pad(updates, (start % width, -stop % width))
            sums[:, :-3] += padded.reshape(self.n, padded.shape[1] // width, width).sum(1)
            start = stop
        found = sums.cpu().numpy()
        return Sketch(np.sqrt(found[:, -3]), found[:, -2], found[:, :-3], found[:, -1])

    def sketch_of_w(self, projection: Projection) -> ModelSketch:
        return ModelSketch(self.d, 0.0, self.d, np.zeros(projection.width))

    def trim(
        self,
        mixing: np.ndarray | None,
        keep: int,
        near_median: bool,
        count: bool,
        weights: np.ndarray | None = None,
    ) -> tuple[Vector, np.ndarray]:
        m = self.n if mixing is None else len(mixing)
        parts, survived = [], self._upload(np.zeros(m))
        for x in self._chunks() if mixing is None else self._mixed(mixing):
            x = x[:m].to(self._precision).double()  # Rounding makes mixed values tie as on a CPU.
            column = _finite(x).sort(dim=0).values
            kept = column[(m - keep) // 2 :][:keep]
            if near_median:
                median = column[(m - 1) // 2] / 2 + column[m // 2] / 2
                first = (column[keep:] - median < median - column[: m - keep]).sum(0)
                kept = column.gather(0, first + torch.arange(keep, device=x.device)[:, None])
            centre = column[m // 2] / 2
            mean = 2 * (centre + ((kept / 2 - centre) / keep).sum(0))
            if count or weights is not None:
                share = ((kept[0] < x) & (x < kept[-1])).double()
                for edge in (kept[0], kept[-1]):
                    places = (kept == edge).sum(0).double() / (x == edge).sum(0)
                    share = torch.where(x == edge, places, share)
                survived += share.sum(1)
            if weights is not None:
                pull = share * self._upload(weights[:, None])
                mean = 2 * (centre + (pull * (x / 2 - centre)).sum(0) / pull.sum(0))
            parts.append(mean.to(self._w.dtype))
        return self._joined(parts), survived.cpu().numpy()

    def _joined(self, parts: list[torch.Tensor]) -> Vector:
        return torch.cat(parts, dim=-1)

    def _chunks(self, first: int | None = None) -> Iterator[torch.Tensor]:
        """All n + 1 rows in float64, some columns at a time."""
        width = 1 + _CHUNK_VALUES // self.n
        start, stop = 0, first or width
        while start < max(self.d, 1):  # Rows without columns still make one chunk.
            yield torch.stack([row[start:stop] for row in (*self._rows, self._w)]).double()
            start, stop = stop, stop + min(width, 8 * (stop - start))

    def _mixed(self, weights: np.ndarray) -> Iterator[torch.Tensor]:
        """`weights @ rows` by chunks, summed around each heaviest row as the CPU kernel does."""
        # Equal rows of weights are mixed once, so that their results stay equal.
        weights, inverse = np.unique(weights, axis=0, return_inverse=True)
        heaviest, places = weights.argmax(1), self._upload(inverse.ravel())
        groups = [(row, np.flatnonzero(heaviest == row)) for row in np.unique(heaviest)]
        plan = [(int(row), self._upload(at), self._upload(weights[at])) for row, at in groups]
        for x in self._chunks():
            y = x.new_empty(len(weights), x.shape[1])
            for row, at, shares in plan:
                y[at] = 2 * (x[row] / 2 + shares @ (x / 2 - x[row] / 2))
            yield y[places]

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self._w.device)


def _finite(x: torch.Tensor) -> torch.Tensor:
    if not x.isfinite().all():
        raise NotFiniteError
    return x
