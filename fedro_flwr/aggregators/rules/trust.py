from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators.absent import merged, recalled
from fedro_flwr.aggregators.contract import Ball, Context, Rule, no_loss
from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.aggregators.source import Projection
from fedro_flwr.aggregators.trust import ball, ballot, harm, memory, pace, verdict
from fedro_flwr.aggregators.trust.memory import LEAST_PENALTY, MOST_PENALTY, Clients, Memory, votes
from fedro_flwr.errors import unknown

Evidence: TypeAlias = Literal["weights", "stubbornness", "agreement", "likeness"]
State: TypeAlias = dict[str, Any] | None


@dataclass(frozen=True)
class Trust(Rule[State]):
    """FedAvg until there is evidence against a client. It needs no f̂, and a validation loss is
    optional. docs/trust.md has the method and the proof of its bound.

    `without` leaves one kind of evidence out, in order to measure what it is worth.
    """

    without: Evidence | None = None

    needs_fhat = False
    welcomes_loss = checks_sizes = keeps_secret = gives_votes = True
    ball = Ball(around="krum_nnm", sigmas=ball.RADIUS)

    def __post_init__(self) -> None:
        if self.without not in (None, *get_args(Evidence)):
            raise unknown("value of without", str(self.without), get_args(Evidence))

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows, context: Context[State]) -> tuple[Outcome, State]:
        known = Memory.from_tree(context.state, key=int(context.rng.integers(2**63)))
        updates, w = rows.sketched(Projection(memory.WIDTH, known.key))
        if rows.n < 2 or not w.size:
            return rows.mean_of(np.ones(rows.n)), context.state
        known = known.of_size(w.projected)
        sizes = ballot.relative_sizes(rows.masses, context.declared)

        # Whom to believe.
        far = pace.far_limit(updates.lengths, known)
        heard = updates.lengths <= far * sizes.clip(1)
        clients = recalled(Clients.new(rows.ids), known.clients)
        clients, typical, agreement, course, excess = verdict.judge(
            known, clients, (updates, w), sizes, heard, self.without
        )
        sent = updates.projections * shrinkage(updates.lengths, far)[:, None]
        clients = clients.having_sent(sent, w.projection).forgetting(~heard)

        # How much each counts, and how long its update may be.
        sizes = ballot.believed(sizes, agreement, excess) if context.declared else sizes
        allowed = ballot.allowed_lengths(sizes, agreement, course)
        shortened = shrinkage(updates.lengths, allowed * ballot.typical_length(updates.lengths))
        points = rows.updates * shortened[:, None]
        clarity = 0 if self.without == "likeness" else verdict.clarity(w.size)
        shares = ballot.shares(clients, heard, sizes, points, clarity)
        if context.loss is not no_loss and rows.n > 2:
            slopes = harm.slopes(
                points,
                shares,
                lambda mean: context.loss(rows.sum(mean * shortened).model),
                generator(known.key, "examined", context.t),
            )
            clients = harm.blamed(clients, slopes)
            shares = ballot.shares(clients, heard, sizes, points, clarity)

        # The step.
        factors = shares * shortened
        factors = ball.pulled_in(rows, factors) if rows.n > 2 else factors
        step = lengths(factors[None] @ rows.updates) * rows.unit
        # The ball goes by the majority. If that has lost its votes, the model should not follow.
        backed = factors[shares > 0].sum() / (factors.sum() or 1)
        factors *= shrinkage(step, pace.step_limit(rows.n, known) * backed)

        known = known._replace(
            clients=merged(clients, known.clients),
            anchor=memory.averaged(known.anchor, w.projection, 1 / memory.HORIZON),
            typical=typical,
        )
        known = pace.noted(known, rows.n, updates.lengths[shares > 0], step[0])
        by_id = dict(zip(rows.ids, votes(clients.penalties).tolist(), strict=True))
        return replace(rows.sum(factors), votes=by_id), known.to_tree()

    def min_clients(self, fhat: int) -> int:
        return max(2, 2 * fhat + 1)

    def check_state(self, state: State, d: int | None) -> None:
        memory.check(state)

    def worst_state(self, suspects: Sequence[str], favoured: Sequence[str]) -> State:
        clients, count = Clients.new([*suspects, *favoured]), len(suspects)
        clients.penalties[:count], clients.penalties[count:] = MOST_PENALTY, LEAST_PENALTY
        return Memory.new(0, clients).to_tree()
