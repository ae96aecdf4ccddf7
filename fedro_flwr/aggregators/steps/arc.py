from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Step
from fedro_flwr.aggregators.rows import Rows


@dataclass(frozen=True)
class AdaptiveClipping(Step):
    """Clip the ⌊2f̂(n - f̂)/n⌋ longest updates to the length of the next (Allouah et al., 2024)."""

    def __call__(self, rows: Rows, context: Context) -> Rows:
        clipped = 2 * context.fhat * (rows.n - context.fhat) // rows.n
        return rows.clipped(np.sort(rows.norms)[rows.n - clipped - 1])
