from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.rules._subsets import BestSubset


@dataclass(frozen=True)
class MinimumDiameter(BestSubset):
    """The mean of the n - f̂ rows whose farthest two are nearest (El Mhamdi et al., 2018)."""

    def cost(self, squared_distances: np.ndarray) -> np.ndarray:
        return squared_distances.max(axis=(1, 2))
