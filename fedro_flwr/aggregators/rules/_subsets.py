"""Rules that try every set of n - f̂ rows."""

from abc import abstractmethod
from itertools import combinations, islice
from math import comb

import numpy as np

from fedro_flwr.aggregators.contract import Context, NoResult, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows, denoise

MOST_SUBSETS = 200_000  # This limit allows any f̂ up to n = 20.
_CHUNK_VALUES = 2**20


class BestSubset(Rule):
    """The mean of the n - f̂ rows whose `cost` is least."""

    @abstractmethod
    def cost(self, squared_distances: np.ndarray) -> np.ndarray:
        """The cost of each set, from a stack that has one distance matrix for each set."""

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        self.check_size(rows.n, context.fhat)
        size = rows.n - context.fhat
        subsets, leaders = combinations(range(rows.n), size), []
        while len(chunk := np.array([*islice(subsets, 1 + _CHUNK_VALUES // size**2)])):
            costs = denoise(self.cost(rows.squared_distances[chunk[:, :, None], chunk[:, None]]))
            leaders.append((costs.min(), chunk[costs.argmin()].tolist()))
        return rows.mean_of(np.isin(np.arange(rows.n), min(leaders)[1]))

    def check_size(self, n: int, fhat: int) -> None:
        if comb(n, fhat) > MOST_SUBSETS:
            raise NoResult(
                f"this rule tries every way to leave out {fhat} of {n} clients, and there are more "
                f"than {MOST_SUBSETS:,}; sample fewer clients, or use caf"
            )
