"""The largest eigenvalue, without the cubic cost of finding all of them."""

import numpy as np

_SMALL = 64  # Up to this many dimensions, it is quicker to find all eigenvalues.
_TOLERANCE = 1e-10


def top_direction(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """A symmetric matrix's largest eigenvalue, and its unit vector, by Lanczos's iteration."""
    size = len(matrix)
    if size <= _SMALL:
        values, vectors = np.linalg.eigh(matrix)
        return values[-1], vectors[:, -1]

    # The start depends on every value, so that no client can hide a direction from it.
    seed = np.einsum("ij,ij", matrix, matrix).view(np.uint64)
    v = np.random.default_rng(int(seed)).normal(size=size)
    basis, small = np.empty((size, size)), np.zeros((size, size))
    length = np.linalg.norm(v)
    for k in range(1, size + 1):
        basis[k - 1] = v / length
        v = matrix @ basis[k - 1]
        for _ in range(2):  # A single pass leaves rounding errors, which would grow.
            along = basis[:k] @ v
            small[k - 1, :k] += along
            v -= along @ basis[:k]
        length = np.linalg.norm(v)
        if k % 8 == 0 or k == size or length <= _TOLERANCE * small[0, 0]:
            values, vectors = np.linalg.eigh(small[:k, :k])
            if length * abs(vectors[-1, -1]) <= _TOLERANCE * values[-1]:
                break
    return values[-1], vectors[:, -1] @ basis[:k]
