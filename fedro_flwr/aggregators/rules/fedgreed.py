import math
from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class FedGreed(Rule):
    """Rank the clients' models by their validation loss, and average more and more of the best
    until the loss of that average rises (Kritharakis et al., 2025).
    """

    needs_fhat = False
    needs_loss = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        def loss(members: np.ndarray) -> float:
            value = context.loss(mean(members).model)
            return value if math.isfinite(value) else math.inf

        def mean(members: np.ndarray) -> Outcome:
            return rows.mean_of(np.isin(np.arange(rows.n), members))

        own = np.array([loss(np.array([k])) for k in range(rows.n)])
        ranking, losses = own.argsort(kind="stable"), [own.min()]
        for size in range(2, rows.n + 1):
            if (value := loss(ranking[:size])) > losses[-1]:
                break
            losses.append(value)
        return mean(ranking[: 1 + np.argmin(losses)])
