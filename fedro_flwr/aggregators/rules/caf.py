from dataclasses import dataclass

import numpy as np

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.engine.spectrum import top_direction
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class CovarianceFilter(Rule):
    """Weigh rows down by how far they lie along the main axis of the weighted covariance, until
    2f̂ of the weight is gone. Return the weighted mean that had the least variance along its own
    main axis (Allouah et al., 2025). With weights, 2f̂ becomes twice the f̂ largest weights.
    """

    needs_capped_weights = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        best = weights = rows.masses
        enough = max(0, weights.sum() - 2 * np.sort(weights)[rows.n - context.fhat :].sum())
        least = np.inf
        while weights.sum() > enough:
            live = weights > 0
            deviation, along = _main_axis(rows, live, weights[live] / weights.sum())
            if deviation < least:
                least, best = deviation, weights
            if deviation == 0:
                break
            weights = weights.copy()
            weights[live] *= 1 - (along / np.abs(along).max()) ** 2
            # A weight left by rounding must become 0, since even 1e-12 times 3e38 is enormous.
            weights[weights < 1e-12] = 0
        return rows.mean(best)


def _main_axis(rows: Rows, live: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest standard deviation in any direction, and where the live rows lie along it.

    Both follow from the rows' distances alone, as in classical multidimensional scaling.
    """
    products, unit = rows.squared_distances_among(live)
    if unit == 0:
        return 0.0, products[0]
    # Centred both ways, squared distances are -2 times the inner products around the mean.
    products -= weights @ products
    products -= (products @ weights)[:, None]
    roots = np.sqrt(weights)
    products *= -roots / 2
    variance, axis = top_direction(roots[:, None] * products)
    return unit * np.sqrt(variance), products @ axis
