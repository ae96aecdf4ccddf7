"""From the usable replies to the next state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.contract import Chain, Context, no_loss
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.source import NotFiniteError
from fedro_flwr.draws import generator
from fedro_flwr.server import special
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import Measures, measure
from fedro_flwr.server.model import Arrays, ServerModel
from fedro_flwr.server.replies import Usable
from fedro_flwr.server.state import State
from fedro_flwr.trees import Tree

_TRIMMED_MEAN, _MEDIAN = make_rule("cwtm"), make_rule("cwmed")


def update(
    config: Config, state: State, model: ServerModel, usable: Sequence[Usable], fhat: int | None
) -> tuple[State, dict[str, float], Measures]:
    """The next state, each node's share in its model, and what the ledger measured."""
    nodes, sites, given, models = zip(*usable, strict=True)
    weights = config.weights_for(given, fhat, rule=True)
    voters = Voters(config, state.round + 1, fhat or 0, sites, weights, models)
    honest = len(models) // 2 + 1 if fhat is None else len(models) - fhat
    robust = config.rule.rule.robust

    with np.errstate(all="ignore"):
        settled = _settle(voters, model, honest if robust else len(models), fhat is None)
        apart = dict(state.apart)
        for name in (name for name in special.chosen(model, config.apart) if name not in settled):
            part = model.only([name])
            loss = voters.loss(part, model.arrays | settled, {})
            outcome, apart[name] = voters.apply(config.rule, part, {}, loss, apart.get(name))
            settled |= part.unflatten(outcome.model, {})
        loss = voters.loss(model, model.arrays, settled)
        outcome, memory = voters.apply(config.rule, model, settled, loss, state.rule)
        arrays = model.unflatten(outcome.model, settled)
    if (broken := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"the rule's result is not finite in array {broken!r}")
    if robust:
        model.protect_variances(arrays, models, honest)

    ledger, measures = state.ledger, cast(Measures, {})
    if config.measure and model.floats:
        hidden = [*settled, *special.statistics(model)]
        ledger, measures = measure(ledger, sites, model.source([*models, arrays], hidden))
    shares = [] if outcome.shares is None else outcome.shares.tolist()
    after = State(arrays, voters.t, memory, apart, ledger)
    return after, dict(zip(nodes, shares, strict=False)), measures


@dataclass(frozen=True)
class Voters:
    """What one round's applications of a rule have in common."""

    config: Config
    t: int
    fhat: int
    sites: Sequence[str]
    weights: Sequence[float]
    models: Sequence[Arrays]

    def apply(
        self,
        rule: Chain,
        model: ServerModel,
        settled: Arrays,
        loss: Callable[[np.ndarray], float] = no_loss,
        states: list[Tree] | None = None,
    ) -> tuple[Outcome, list[Tree] | None]:
        """Equation 3 of the paper: w + A({w_k - w}), where no w_k moves what is `settled`."""
        if not model.floats:
            return Outcome(np.empty(0), shares=None), states
        source = model.source(self.models, hidden=settled)
        context = Context[Tree](
            self.fhat, generator(self.config.seed, "rule", self.t), self.t, loss
        )
        try:
            return rule(
                Rows.of(source, self.sites, self.weights, self.config.explain), context, states
            )
        except (NotFiniteError, np.linalg.LinAlgError):
            if (name := model.broken(apart_from=settled)) is not None:
                raise NoSafeResult(f"array {name!r} of the server's model is not finite") from None
            raise NoSafeResult("the rule overflowed") from None

    def loss(
        self, part: ServerModel, rest: Arrays, settled: Arrays
    ) -> Callable[[np.ndarray], float]:
        """The validation loss of a rule's vector. It always sees a whole model."""
        if (of_arrays := self.config.validation_loss) is None:
            return no_loss
        return lambda flat: of_arrays(list((rest | part.unflatten(flat, settled)).values()))


def _settle(voters: Voters, model: ServerModel, witnesses: int, by_majority: bool) -> Arrays:
    """The next values of the arrays that the rule is not asked about."""
    rule, settled = voters.config.rule, model.medians(voters.models)
    for name in special.unchanged(model, voters.models, witnesses):
        settled[name] = model.arrays[name]
        if any(model.only([name]).not_finite(reply) for reply in voters.models):
            raise NoSafeResult(f"a reply is not finite in array {name!r}")
    if rule.rule.robust and not rule.per_coordinate:
        # Each by itself, since one feature's variance may be a billion times another's.
        taken = {*settled, *special.chosen(model, voters.config.apart)}
        part = model.only([name for name in special.statistics(model) if name not in taken])
        trim = _MEDIAN if by_majority or not rule.needs_fhat else _TRIMMED_MEAN
        settled |= part.unflatten(voters.apply(trim, part, {})[0].model, {})
    return settled
