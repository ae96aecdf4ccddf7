from dataclasses import dataclass

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class MeanAroundMedian(Rule):
    """Per coordinate, the mean of the n - f̂ values nearest the median (Xie et al., 2018)."""

    per_coordinate = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        return rows.trimmed_mean(keep=rows.n - context.fhat, near_median=True)
