from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.rules.krum import scores


@dataclass(frozen=True)
class Bulyan(Rule):
    """Pick n - 2f̂ rows by Krum, one after another. Then, per coordinate, average the n - 4f̂ of
    their values that are nearest their median (El Mhamdi et al., 2018).
    """

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        fhat, left, picked = context.fhat, list(range(rows.n)), []
        while len(left) > 2 * fhat:
            winner = scores(rows.squared_distances[np.ix_(left, left)], fhat).argmin()
            picked.append(left.pop(winner))
        chosen = rows.pooled([[k] for k in picked])
        return chosen.trimmed_mean(keep=rows.n - 4 * fhat, near_median=True)

    def min_clients(self, fhat: int) -> int:
        return 4 * fhat + 3
