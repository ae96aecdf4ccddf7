from dataclasses import dataclass

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class Median(Rule):
    """Per coordinate, the median: for even n, the mean of the middle two."""

    needs_fhat = False
    per_coordinate = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        return rows.trimmed_mean(keep=2 - rows.n % 2)
