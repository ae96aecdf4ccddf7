from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Step
from fedro_flwr.aggregators.rows import Rows
from fedro_flwr.errors import whole


@dataclass(frozen=True)
class Bucketing(Step):
    """Shuffle the rows and average them `bucket_size` at a time (Karimireddy et al., 2022).

    f̂ clients can spoil f̂ buckets, so the rule keeps its f̂ and needs as many buckets as it would
    otherwise need clients.
    """

    needs_fhat = False
    per_coordinate = True

    bucket_size: int = 2

    def __post_init__(self) -> None:
        whole("bucket_size", self.bucket_size, least=1)

    def __call__(self, rows: Rows, context: Context) -> Rows:
        bucket = context.rng.permutation(rows.n) // self.bucket_size
        return rows.pooled([np.flatnonzero(bucket == k).tolist() for k in range(bucket.max() + 1)])

    def min_clients(self, wanted: int) -> int:
        return (wanted - 1) * self.bucket_size + 1

    def handed_on(self, n: int) -> int:
        return -(-n // self.bucket_size)
