from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.rules._subsets import BestSubset


@dataclass(frozen=True)
class SmallestEigenvalue(BestSubset):
    """The mean of the n - f̂ rows with the least variance along their main axis (Allouah et al.,
    2023b).
    """

    def cost(self, squared_distances: np.ndarray) -> np.ndarray:
        overflows = squared_distances.max(axis=(1, 2)) > 1e300
        # Centred both ways, squared distances are -2 times the inner products around the mean.
        products = np.where(overflows[:, None, None], 0, squared_distances / -2)
        for axis in (1, 2):
            products -= products.mean(axis, keepdims=True)
        return np.where(overflows, np.inf, np.linalg.eigvalsh(products)[:, -1])
