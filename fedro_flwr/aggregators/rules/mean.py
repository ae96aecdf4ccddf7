from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class Mean(Rule):
    """The mean. It is not robust: one client can move it anywhere."""

    needs_fhat = False
    robust = False
    per_coordinate = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        return rows.mean_of(np.ones(rows.n))
