"""Which attack to try next, and when to give it up. All of it follows from the earlier trials."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

from fedro_flwr._util.draws import generator
from fedro_flwr.search.space import Point, Space, active

_LEADERS = 3  # Most trials vary one of this many most harmful attacks so far.
_EXPLORING = 3  # One trial in this many is drawn afresh, and varies no earlier one.
_NEARBY = 1 / 8  # How far a variation moves an amount, as a part of the amount's range.
_ATTEMPTS = 20


class Tried(NamedTuple):
    point: Point
    halfway: float | None  # The model's merit halfway through the run. The attacker wants it low.
    final: float | None  # The model's final merit, or None if the trial was given up or failed.


class Proposal(NamedTuple):
    point: Point
    is_hopeless: Callable[[float], bool] | None = None  # It is given the model's merit halfway.


def propose(space: Space, history: Sequence[Tried], taken: Sequence[Point], seed: int) -> Proposal:
    """`taken` has the points of all earlier trials, and `history` those that are known by now."""
    number = len(taken)
    if number < len(space.openings):
        return Proposal(space.openings[number])
    rng, seen = generator(seed, "red team", number), [*map(space.keys, taken)]
    ended = sorted((each for each in history if each.final is not None), key=lambda x: x.final or 0)
    for _ in range(_ATTEMPTS):
        if number % _EXPLORING == 0 or not ended:
            proposal = _explore(space, history, rng)
        else:
            rank = min(rng.geometric(0.6), _LEADERS, len(ended)) - 1
            proposal = _vary(space, ended[rank].point, history, rng)
        if space.keys(proposal.point) not in seen:
            break
    return proposal


def _explore(space: Space, history: Sequence[Tried], rng: np.random.Generator) -> Proposal:
    """Draw a new attack. Only such a trial can be given up, and only if it attacks throughout.

    A leader's variation may do all its harm at the end, as `shrink` does.
    """
    trial = _study(space, history, rng).ask(space.distributions)

    def is_hopeless(halfway: float) -> bool:
        trial.report(halfway, step=0)
        return trial.should_prune()

    return Proposal(trial.params, is_hopeless if trial.params["timing"] == "throughout" else None)


def _vary(
    space: Space, leader: Point, history: Sequence[Tried], rng: np.random.Generator
) -> Proposal:
    """Vary the leader: choose another value for one of its parts, or amounts near its own.

    With few trials and many choices, a sampler that is free to change them all seldom comes back
    to what has worked.
    """
    parts = active(leader)
    amounts = {k: d for k in parts if isinstance(d := space.distributions[k], FloatDistribution)}
    if rng.random() < 0.5:
        part = str(rng.choice([name for name in parts if name not in (*amounts, "direction")]))
        free = {part: space.distributions[part]}
    else:
        free = {name: _near(leader[name], whole) for name, whole in amounts.items()}
    return Proposal(leader | _study(space, history, rng).ask(free).params)


def _near(value: float, whole: FloatDistribution) -> FloatDistribution:
    if whole.log:
        factor = (whole.high / whole.low) ** _NEARBY
        low, high = value / factor, value * factor
    else:
        low, high = (value + sign * _NEARBY * (whole.high - whole.low) for sign in (-1, 1))
    return FloatDistribution(max(low, whole.low), min(high, whole.high), whole.log)


def _study(space: Space, history: Sequence[Tried], rng: np.random.Generator) -> optuna.Study:
    """A study is made anew for each proposal, so that a search which resumes proposes the same."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**32)), n_startup_trials=5)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner())
    study.add_trials(
        create_trial(
            state=TrialState.PRUNED if final is None else TrialState.COMPLETE,
            value=final,
            params=point,
            distributions=space.distributions,
            intermediate_values={} if halfway is None else {0: halfway},
        )
        for point, halfway, final in history
    )
    return study
