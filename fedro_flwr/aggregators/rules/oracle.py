from collections.abc import Callable, Collection
from dataclasses import dataclass

from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows


@dataclass(frozen=True)
class Oracle(Rule):
    """The mean of the honest replies: what a server could do if it knew who attacks."""

    # A function from a round to the attackers' ids in that round.
    attackers: Callable[[int], Collection[str]] | None = None

    needs_fhat = False
    needs_truth = True
    robust = False
    per_coordinate = True

    def __call__(self, rows: Rows, context: Context) -> Outcome:
        attackers = self.attackers(context.t) if self.attackers else ()
        masses = rows.masses * [sender not in attackers for sender in rows.ids]
        return rows.mean(masses) if masses.any() else rows.sum(masses)

    def min_clients(self, fhat: int) -> int:
        return 1
