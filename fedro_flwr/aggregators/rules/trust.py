from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedro_flwr.aggregators.contract import Ball, Context, Rule
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.safe_point import SafePoint
from fedro_flwr.aggregators.trust import ballot, evidence, memory
from fedro_flwr.aggregators.trust.memory import LEAST_DEBT, MOST_DEBT, Memory, votes

RADIUS = 3  # in σ: of the ball around the safe point


@dataclass(frozen=True)
class Trust(Rule[Memory | None]):
    """The mean by votes, which clients earn and lose over the rounds, inside a ball that is safe
    anyway. It needs no f̂, but a validation loss on examples that mirror the population.

    A client loses its vote while it raises that loss, or while its updates do not give way as the
    model moves. Clients who say the same have less than one voice between them.
    """

    needs_fhat = False
    needs_loss = True
    gives_votes = True
    ball = Ball(around="krum_nnm", sigmas=RADIUS)

    @np.errstate(all="ignore")
    def __call__(
        self, rows: Rows, context: Context[Memory | None]
    ) -> tuple[Outcome, Memory | None]:
        if rows.n < 3:  # all the faulty have been rejected, or there is no majority to go by
            return rows.mean_of(np.ones(rows.n)), context.state
        safe = SafePoint.of(rows)
        if safe.sigma == 0:  # a majority agrees to the bit
            return rows.mean(safe.weights), context.state

        past = memory.recalled(context.state, rows.ids)
        updates, w = (x.astype(np.float32) for x in rows.projected())
        lengths = rows.norms * rows.unit
        heard = ~ballot.suddenly_longer_half(lengths, past["lengths"][:, 0])
        start = safe.weights if heard.all() else heard / heard.sum()
        before = ballot.count(rows.points, start, heard * votes(past["debts"]))
        slopes = evidence.slopes(
            before, lambda mean: context.loss(rows.mean(mean).model), context.rng
        )
        harm = evidence.harm(past["debts"][:, 0], before, slopes)
        stubbornness = evidence.stubbornness(
            past["debts"][:, 1], before, updates - past["updates"], w - past["models"]
        )
        debts = np.column_stack([harm, stubbornness]).clip(LEAST_DEBT, MOST_DEBT)

        after = ballot.count(
            rows.points, start, heard * votes(debts), rows.masses, evidence.clearly_helping(slopes)
        )
        outcome = rows.mean(safe.pulled(after.mean, RADIUS))
        now = Memory(
            ids=[*rows.ids],
            debts=debts,
            lengths=lengths[:, None],
            updates=updates,
            models=np.tile(w, (rows.n, 1)),
        )
        by_id = dict(zip(rows.ids, votes(debts).tolist(), strict=True))
        return replace(outcome, votes=by_id), memory.merged(now, context.state)

    def min_clients(self, fhat: int) -> int:
        return max(3, 2 * fhat + 1)

    def check_state(self, state: Memory | None, d: int | None) -> None:
        memory.check(state)

    def worst_state(self, suspects: Sequence[str], favoured: Sequence[str]) -> Memory:
        state = memory.recalled(None, [*suspects, *favoured])
        state["debts"][: len(suspects)], state["debts"][len(suspects) :] = MOST_DEBT, LEAST_DEBT
        return state
