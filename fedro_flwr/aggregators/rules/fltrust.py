from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.kernels.small import lengths
from fedro_flwr.aggregators.rows import Outcome, Rows

# An update shorter than this share of the median length has lost its direction in rounding.
_TOO_SHORT = 1e-4


@dataclass(frozen=True)
class FLTrust(Rule):
    """Scale every update to the length of the server's own, and weigh it by its cosine with the
    server's update, where that cosine is positive (Cao et al., 2021).
    """

    needs_fhat = False
    needs_server_update = True
    needs_capped_weights = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        rows = rows.including(context.server_model)  # The server's row has a weight of 0.
        norms = lengths(rows.updates)
        norms[norms <= _TOO_SHORT * np.median(norms)] = np.inf
        directions = rows.updates / norms[:, None]
        trust = (directions @ directions[-1]).clip(0) * rows.masses
        return rows.sum(trust / trust.sum() * (norms[-1] / norms) if trust.any() else trust)
