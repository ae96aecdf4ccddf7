"""Linear algebra on n × n matrices.

BLAS would do, but its threads keep spinning after a call and slow the next pass over the model.
These kernels also treat every row alike, so equal rows stay equal to the bit.
"""

import numpy as np

from fedro_flwr.aggregators.engine.kernels.jit import kernel, reduction

_NOISE = 2.0**-46  # A squared sine below this is rounding error.


@kernel
def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            weight = a[i, k]
            if weight != 0:
                for j in range(b.shape[1]):
                    out[i, j] += weight * b[k, j]
    return out


@reduction
def squared_distances(points: np.ndarray) -> np.ndarray:
    out = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for j in range(i):
            square = 0.0
            for k in range(points.shape[1]):
                square += (points[i, k] - points[j, k]) ** 2
            out[i, j] = out[j, i] = square
    return out


@kernel
def distances_from(products: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The squared distances between vectors that have these products, each times a power of two."""
    out = np.zeros(products.shape)
    for i in range(len(out)):
        for j in range(len(out)):
            # The larger scale is applied last, so that only the final result can overflow.
            larger = max(scales[i], scales[j])
            if larger > 0:
                a, b = scales[i] / larger, scales[j] / larger
                apart = a * a * products[i, i] + b * b * products[j, j]
                square = apart - 2 * a * b * products[i, j]
                out[i, j] = square * larger * larger if square > _NOISE * apart / 2 else 0
    return out


@kernel
def lengths(vectors: np.ndarray) -> np.ndarray:
    """Euclidean norms of the rows, also where their squares would overflow or vanish."""
    out = np.zeros(len(vectors))
    for i, vector in enumerate(vectors):
        peak = square = 0.0
        for x in vector:
            peak, square = max(peak, abs(x)), square + x * x
        if 1e-100 < peak < 1e100:
            out[i] = np.sqrt(square)
        elif peak:
            square = 0.0
            for x in vector:
                square += (x / peak) ** 2
            out[i] = peak * np.sqrt(square)
    return out


@reduction
def directions(cosines: np.ndarray) -> np.ndarray:
    """Vectors with the given inner products, in as few dimensions as they span.

    This is Cholesky's factorisation with pivoting, for a matrix with ones or zeros on its diagonal.
    """
    n = len(cosines)
    out, unexplained = np.zeros((n, n)), np.diag(cosines).copy()
    rank = 0
    while rank < n and unexplained.max() > _NOISE:
        pivot = unexplained.argmax()
        size = np.sqrt(unexplained[pivot])
        for i in range(n):
            if unexplained[i] > 0:
                known = 0.0
                for k in range(rank):
                    known += out[i, k] * out[pivot, k]
                out[i, rank] = (cosines[pivot, i] - known) / size
        same = unexplained == unexplained[pivot]
        for i in range(n):
            done = same[i] and out[i, rank] == out[pivot, rank]  # Row i is the pivot or its copy.
            unexplained[i] = 0 if done else unexplained[i] - out[i, rank] ** 2
        rank += 1
    return out[:, : max(rank, 1)].copy()


@kernel
def address(values: np.ndarray) -> int:
    """An array's address. NumPy is four times as slow, which matters with many small arrays."""
    return values.ctypes.data
