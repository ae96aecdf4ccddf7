"""The search from start to end: named attacks, composed ones, a run-off, and the confirmation."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import fmean

from fedro_flwr._util.words import count
from fedro_flwr.board import Board
from fedro_flwr.errors import UsageError
from fedro_flwr.search.proposals import Proposal, Tried, propose
from fedro_flwr.search.runs import Runs, Trial
from fedro_flwr.search.space import Point, Space
from fedro_flwr.search.target import CALM, Keys, Target
from fedro_flwr.search.verdict import Attempt, Confirmed, Verdict
from fedro_flwr.search.words import brief
from fedro_flwr.store.journal import Journal, Outcome

FINALISTS = {"named": 2, "composed": 4}
CONFIRMING = 3  # The number of seeds that confirm the result.


def search(target: Target, trials: int, journal: Journal, board: Board) -> Verdict:
    """Search on the target's seed and the next one, and confirm the result on later seeds."""
    with ExitStack() as stack:
        stages = _Stages(target, journal, board, stack)
        stages.play_without_attack()
        tried = {"named": stages.try_named(), "composed": stages.try_composed(trials)}
        confirmed = stages.confirm({"calm": CALM, **stages.run_off(tried)})
    if not any(each.scored for kind, each in confirmed.items() if kind != "calm"):
        raise UsageError(f"the attacks made every run fail: {next(iter(stages.failures))}")
    verdict = Verdict(journal.metrics[0], stages.unseen, confirmed, tried, stages.failures)
    journal.conclude(verdict.to_json(), target.under(verdict.worst.attack, verdict.seeds[0]))
    return verdict


class _Stages:
    def __init__(self, target: Target, journal: Journal, board: Board, stack: ExitStack) -> None:
        self._target, self._journal = target, journal
        self._runs = Runs(journal, board, stack)
        self._seed, self.failures = target.settings.seed, self._runs.failures
        self.unseen = [*range(self._seed + 2, self._seed + 2 + CONFIRMING)]

    def play_without_attack(self) -> None:
        """A mistake in the experiment shows here, and cannot pass for an attack's success."""
        self._runs.begin_stage("Without attack", 2)
        oracle = Trial(self._target.oracle(CALM, self._seed), "the oracle")
        for run in (self._add(CALM, self._seed), self._runs.add(oracle)):
            if error := self._runs.wait_for(run).error:
                raise UsageError(f"the experiment fails without any attack: {error}")

    def try_named(self) -> list[Attempt]:
        attacks = self._target.named_attacks(bool(self._journal.classes))
        self._runs.begin_stage(count(len(attacks), "named attack"), len(attacks))
        runs = [self._add(attack, self._seed) for attack in attacks]
        return [*map(Attempt, attacks, map(self._runs.wait_for, runs))]

    def try_composed(self, trials: int) -> list[Attempt]:
        self._runs.begin_stage(count(trials, "composed attack"), trials)
        space, points = Space.of(self._target, self._journal.classes), self._journal.points
        runs = list[Trial]()
        for number in range(trials):
            if number < len(points) and self._has_ended(space.keys(points[number])):
                proposal = Proposal(points[number])
            else:
                history = self._history(space, points, runs)
                proposal = propose(space, history, points[:number], self._seed)
            if number == len(points):
                points.append(proposal.point)
            points[number] = proposal.point
            runs.append(self._add(space.keys(proposal.point), self._seed, proposal))
        return [*map(Attempt, map(space.keys, points), map(self._runs.wait_for, runs))]

    def run_off(self, tried: dict[str, list[Attempt]]) -> dict[str, Keys]:
        """The worst attack of each kind over two seeds, since one seed partly rewards luck."""
        finalists = {kind: self._worst_first(tried[kind])[: FINALISTS[kind]] for kind in tried}
        self._runs.begin_stage(
            "The worst of those, on a second seed", sum(map(len, finalists.values()))
        )
        pairs = {
            kind: [(each, self._add(each.attack, self._seed + 1)) for each in attempts]
            for kind, attempts in finalists.items()
            if attempts
        }

        def merit(pair: tuple[Attempt, Trial]) -> float:
            outcomes = pair[0].outcome, self._runs.wait_for(pair[1])
            return fmean(self._merit(each) for each in outcomes if each.has_result)

        return {kind: min(each, key=merit)[0].attack for kind, each in pairs.items()}

    def confirm(self, attacks: dict[str, Keys]) -> dict[str, Confirmed]:
        target, seeds = self._target, self.unseen
        self._runs.begin_stage(
            "On seeds that the search did not see", 2 * len(seeds) * len(attacks)
        )
        own = {kind: [self._add(each, k) for k in seeds] for kind, each in attacks.items()}
        oracles = {
            kind: [
                self._runs.add(Trial(target.oracle(each, k), f"the oracle, seed {k}"))
                for k in seeds
            ]
            for kind, each in attacks.items()
        }
        return {
            kind: Confirmed(each, *([*map(self._runs.wait_for, x[kind])] for x in (own, oracles)))
            for kind, each in attacks.items()
        }

    def _add(self, attack: Keys, seed: int, proposal: Proposal | None = None) -> Trial:
        label = brief(attack) + ("" if seed == self._seed else f", seed {seed}")
        run = Trial(self._target.under(attack, seed), label)
        if proposal and (is_hopeless := proposal.is_hopeless):
            run.is_hopeless = lambda value: is_hopeless(self._journal.metrics[0].sign * value)
        return self._runs.add(run)

    def _has_ended(self, attack: Keys) -> bool:
        return self._journal.outcome(self._target.under(attack, self._seed)) is not None

    def _history(self, space: Space, points: Sequence[Point], runs: Sequence[Trial]) -> list[Tried]:
        """The earlier trials, without the last one for each actor. So no actor waits, and the
        search does not depend on which trial happens to end first.
        """
        if len(runs) < len(space.openings):
            return []
        known = max(len(space.openings) // 2, len(runs) - self._runs.pool.placement.actors)
        return [*map(self._tried, points, map(self._runs.wait_for, runs[:known]))]

    def _tried(self, point: Point, outcome: Outcome) -> Tried:
        sign = self._journal.metrics[0].sign
        halfway = None if outcome.halfway is None else sign * outcome.halfway
        return Tried(point, halfway, self._merit(outcome) if outcome.has_result else None)

    def _worst_first(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        ended = (each for each in attempts if each.outcome.has_result)
        return sorted(ended, key=lambda each: self._merit(each.outcome))

    def _merit(self, outcome: Outcome) -> float:
        """A model that has no finite score is the worst of all."""
        return -math.inf if outcome.final is None else self._journal.metrics[0].sign * outcome.final
