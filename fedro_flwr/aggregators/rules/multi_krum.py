from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.rules.krum import scores


@dataclass(frozen=True)
class MultiKrum(Rule):
    """The mean of the n - f̂ rows with the best Krum scores (Blanchard et al., 2017)."""

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        ranking = scores(rows.squared_distances, context.fhat).argsort(kind="stable")
        return rows.mean_of(np.isin(np.arange(rows.n), ranking[: rows.n - context.fhat]))
