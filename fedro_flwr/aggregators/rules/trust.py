from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from fedro_flwr._util.trees import Tree
from fedro_flwr.aggregators.contract import Context, Rule
from fedro_flwr.aggregators.history import evidence, stored
from fedro_flwr.aggregators.history.evidence import ALONE, JUMP, SLOW, TOGETHER, Observed, typical
from fedro_flwr.aggregators.history.table import History
from fedro_flwr.aggregators.rows import Outcome, Rows, shrinkage
from fedro_flwr.errors import unknown

FREE = 1.3  # A site stands out only above this multiple of the typical pull or look-alike count.
FACTOR = 4  # The most that a size may exceed its update's length, and that credit grows in a round.
GAIN = 6  # How fast credit follows a site's agreement with the others.
LEAK = 0.5  # The part of its credit that a site keeps after a round which nothing checks.
SILENCING = 1.4  # The doubt at which a vote has fallen to 0. It begins to fall at 1.
EVIDENCE = *ALONE, *TOGETHER, "blame", "likeness"


class Verdict(NamedTuple):
    factors: np.ndarray  # The factor of each update in the sum.
    votes: np.ndarray
    reasons: list[str]  # What has cost each site the most weight: evidence, its size or its pull.
    history: History


@dataclass(frozen=True)
class Trust(Rule[Tree]):
    """FedAvg, with a limit on how hard each site pulls. docs/trust.md explains it."""

    without: str | None = None  # A kind of evidence to leave out, in order to measure its worth.

    needs_fhat = False
    learns_trust = True

    def __post_init__(self) -> None:
        if self.without not in (None, *EVIDENCE):
            raise unknown("value of without", str(self.without), EVIDENCE)

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows, context: Context[Tree]) -> tuple[Outcome, Tree]:
        history = stored.from_tree(context.state)
        if history.key is None:  # Whoever knew the projection could hide from it.
            history = history._replace(key=int(context.rng.integers(2**63)), size=0)
        updates, w = rows.sketched(history.projection)
        if not w.size:
            return rows.mean_of(np.ones(rows.n)), context.state
        seen = evidence.observe(history, rows.ids, updates, w)
        verdict = self.judge(seen, rows.masses, context)
        outcome = replace(
            rows.sum(_with_vouched(verdict.factors, rows, context)),
            votes=dict(zip(rows.ids, verdict.votes.tolist(), strict=True)),
            reasons=dict(zip(rows.ids, verdict.reasons, strict=True)),
        )
        return outcome, stored.to_tree(verdict.history)

    def judge(self, seen: Observed, masses: np.ndarray, context: Context[Tree]) -> Verdict:
        sites, lengths = seen.sites, seen.lengths

        # Settle how far each site is believed. Two sites have no majority, so neither is doubted.
        found = evidence.doubts(sites, seen.size) | {"blame": sites.blame}
        doubts = {k: x * (k != self.without and len(lengths) > 2) for k, x in found.items()}
        sums = (norm([doubts[k] for k in (*kinds, "blame")], axis=0) for kinds in (ALONE, TOGETHER))
        votes = np.interp(np.maximum(*sums), [1, SILENCING], [1, 0])
        crowds = np.ones(len(lengths)) if self.without == "likeness" else evidence.likeness(seen)
        discounts = shrinkage(crowds, FREE * np.median(crowds)) ** 2
        says = votes * discounts

        # Settle how hard each site pulls, and may pull. A given weight excuses a longer update.
        claimed = masses / typical(masses)
        sizes = np.minimum(claimed, FACTOR * lengths) if context.declared else claimed
        pulls = np.nan_to_num(sizes * lengths / max(1, typical(sizes * lengths)))
        granted = 0 if context.declared else FREE * (sizes.clip(1) ** 2 - 1)
        credit, borrowed = _beyond_free(seen, pulls - granted, sizes, context.checked)
        standing = np.minimum(votes, 1 - sites.blame).clip(0)
        allowances = FREE + standing * (granted + credit + borrowed)

        # An absurd update has next to no say, until its site has kept to that scale for a while.
        sane, allowed = shrinkage(lengths, JUMP * 2**sites.rounds), shrinkage(pulls, allowances)
        # The weight that a long update loses goes to nobody, since it counts as a shorter one.
        weights = np.nan_to_num(says * sane * sizes * allowed)
        factors = weights / max(1, np.maximum(weights, says * sane * sizes.clip(max=1)).sum())

        kept = np.array([votes, discounts, sizes / claimed, sane * allowed])
        causes = zip(np.argmax([*doubts.values()], axis=0), kept.argmin(axis=0), strict=True)
        reasons = [([*doubts][kind], "likeness", "size", "pull")[part] for kind, part in causes]
        heard, blame = shrinkage(lengths, allowances), (1 - SLOW) * sites.blame
        sites = sites._replace(says=says, heard=heard, credit=credit, blame=blame)
        suspects = _minority(sites.ids, by=factors * lengths * (1 - seen.with_others))
        history = seen.history.having(sites)._replace(suspects=suspects)
        return Verdict(factors, votes, reasons, history)

    def undone(self, state: Tree, times: int, harm: float) -> Tree:
        """The likeliest culprit is blamed, and twice as many for each further round in a row."""
        history = stored.from_tree(state)
        blamed = np.isin(history.sites.ids, history.suspects[: 2 ** (times - 1)])
        sites = history.sites._replace(blame=history.sites.blame + blamed * min(harm, FACTOR))
        return stored.to_tree(history._replace(sites=sites))

    def min_clients(self, fhat: int) -> int:
        return max(2, 2 * fhat + 1)

    def check_state(self, state: Tree, d: int | None) -> None:
        stored.check(state)


def _beyond_free(
    seen: Observed, pulls: np.ndarray, sizes: np.ndarray, checked: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The pull that each site has earned, and its part of a pool for what it lacks even then."""
    modest = np.einsum("i,ij", seen.sites.says * (pulls <= FREE), seen.points)
    agreement = evidence.cosines(evidence.directions(seen.points), modest)
    # Several sites that hold credit may be a bloc, so they must keep earning it.
    gain = GAIN * agreement * abs(agreement) - SLOW * (_how_many(seen.sites.credit) - 1)
    earned = (1 + seen.sites.credit) * np.exp(gain).clip(max=FACTOR) * (1 if checked else LEAK)
    needed = np.minimum(pulls, FACTOR * sizes.clip(1) ** 2)  # A greater pull is no honest work.
    credit = (earned - 1).clip(0, FREE * (needed - 1).clip(0))

    # A lone site may need to balance all the others. The more sites ask, the smaller the pool.
    lacking = (pulls - FREE - credit).clip(0)
    pool = max(1, checked * FREE * norm(modest)) / _how_many(lacking)
    return credit, lacking * (pool / max(pool, lacking.sum()))


def _how_many(amounts: np.ndarray) -> float:
    """The number of equal amounts that would be as concentrated, and at least 1."""
    return max(1, float(evidence.directions(amounts).sum()) ** 2)


def _minority(ids: Sequence[str], by: np.ndarray) -> list[str]:
    return [ids[k] for k in (-by).argsort(kind="stable")[: (len(ids) - 1) // 2]]


def _with_vouched(factors: np.ndarray, rows: Rows, context: Context[Tree]) -> np.ndarray:
    """Those who are vouched for get at least FedAvg's share, and the others make room."""
    vouched = np.array([site in context.vouched for site in rows.ids])
    due = vouched * rows.masses / rows.masses.sum()
    rest, room = (factors - due).clip(0), 1 - due.sum()
    return due + rest * min(1, room / (1 - np.minimum(factors, due).sum() or 1))
