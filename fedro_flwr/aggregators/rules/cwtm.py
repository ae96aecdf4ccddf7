from dataclasses import dataclass

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class TrimmedMean(Rule):
    """Per coordinate, drop the f̂ smallest and f̂ largest and average the rest (equation 5)."""

    per_coordinate = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        return rows.trimmed_mean(keep=rows.n - 2 * context.fhat)
