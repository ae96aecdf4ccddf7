"""From the usable replies to the next state."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators import make_rule
from fedro_flwr.server import special
from fedro_flwr.server.aggregation import Aggregation
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config
from fedro_flwr.server.dominance import dominant_arrays
from fedro_flwr.server.ledger import PROJECTION, Measured, Measures, Movement, measure
from fedro_flwr.server.model import Arrays, ServerModel
from fedro_flwr.server.replies import Usable
from fedro_flwr.server.state import State

_TRIMMED_MEAN, _MEDIAN = make_rule("cwtm"), make_rule("cwmed")


class Updated(NamedTuple):
    state: State
    shares: dict[str, float]  # each node's, in the next model
    measures: Measures  # the ledger's
    numbers: dict[str, float]  # the rule's own
    overruled: tuple[str, ...]  # As in `RoundRecord`.
    movement: Movement | None


def update(
    config: Config, state: State, model: ServerModel, usable: Sequence[Usable], fhat: int | None
) -> Updated:
    nodes, sites, given, models = zip(*usable, strict=True)
    weights = config.weights_for(given, fhat)
    aggregation = Aggregation.of(config, state, fhat or 0, sites, weights, models)
    honest = len(models) // 2 + 1 if fhat is None else len(models) - fhat
    robust = config.rule.rule.robust

    with np.errstate(all="ignore"):
        # A rule that gives votes hears a minority too, which may alone train some arrays.
        witnesses = honest if robust and not config.rule.rule.gives_votes else len(models)
        unchanged = special.unchanged(model, models)
        constants = [k for k, same in unchanged.items() if same >= witnesses or _is_mask(model, k)]
        settled = _settle(aggregation, model, constants, fhat is None)
        apart = dict(state.apart)
        for name in _apart(aggregation, model, settled, state.apart.keys()):
            part = model.only([name])
            loss = aggregation.loss(part, model.arrays | settled, {})
            outcome, apart[name] = aggregation.apply(config.rule, part, {}, loss, apart.get(name))
            settled |= part.unflatten(outcome.model, {})
        aside = {name for name, x in settled.items() if x is not model.arrays[name]}
        aside.update(special.statistics(model))
        source = model.source(models, settled, aside) if model.floats else None
        # The ledger's sketch is made in the rule's own pass over the replies.
        updates = source.sketch(PROJECTION) if source and config.measure else None
        loss = aggregation.loss(model, model.arrays, settled)
        outcome, memory = aggregation.apply(config.rule, model, settled, loss, state.rule, source)
        arrays = model.unflatten(outcome.model, settled)
    if aggregation.validation:
        aggregation.validation.check(model.arrays)
    if (broken := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"the rule's result is not finite in array {broken!r}")
    if robust:
        model.keep_signs(arrays, models, honest)

    ledger, measures, movement = state.ledger, Measures(), None
    if updates:
        step = model.source([arrays], settled, aside).sketch(PROJECTION)
        ledger, measures, movement = measure(ledger, sites, updates(), step())
    for site in outcome.votes.keys() & {*sites}:  # a bucket's vote is no site's
        measures[site] = measures.get(site, Measured())._replace(trust=outcome.votes[site])
    shares = [] if outcome.shares is None else outcome.shares.tolist()
    after = State(arrays, aggregation.t, memory, apart, ledger, state.watch)
    by_node = dict(zip(nodes, shares, strict=False))
    disputed = (name for name, same in unchanged.items() if same < len(models))
    overruled = tuple(k for k in disputed if special.equal(arrays[k], model.arrays[k]))
    return Updated(after, by_node, measures, {**outcome.numbers}, overruled, movement)


def _is_mask(model: ServerModel, name: str) -> bool:
    """An array that is not finite can only be a constant."""
    return model.only([name]).broken(apart_from=()) is not None


def _settle(
    aggregation: Aggregation, model: ServerModel, constants: Sequence[str], by_majority: bool
) -> Arrays:
    """The next values of the arrays that the rule is not asked about."""
    rule, settled = aggregation.config.rule, model.medians(aggregation.models)
    for name in constants:
        settled[name] = model.arrays[name]
        if any(model.only([name]).not_finite(reply) for reply in aggregation.models):
            raise NoSafeResult(f"a reply is not finite in array {name!r}")
    if rule.rule.robust and not rule.per_coordinate:
        # Each by itself, since one feature's variance may be a billion times another's.
        taken = {*settled, *special.chosen(model, aggregation.config.apart)}
        part = model.only([name for name in special.statistics(model) if name not in taken])
        trim = _MEDIAN if by_majority or not rule.needs_fhat else _TRIMMED_MEAN
        settled |= part.unflatten(aggregation.apply(trim, part, {})[0].model, {})
    return settled


def _apart(
    aggregation: Aggregation, model: ServerModel, settled: Arrays, earlier: Collection[str]
) -> list[str]:
    """The arrays that go to the rule one by one: the operator's choice, and any that have ever
    swamped the distances. Those are looked for in rounds 1, 2, 4, 8, 16 and every 16th.
    """
    rule, t = aggregation.config.rule, aggregation.t
    found = {*special.chosen(model, aggregation.config.apart), *earlier}
    free = [name for name in model.floats if name not in settled]
    if rule.rule.robust and not rule.per_coordinate and (t.bit_count() == 1 or t % 16 == 0):
        sizes = {name: model.arrays[name].size for name in free if name not in found}
        found.update(dominant_arrays(aggregation.models, sizes))
    return [name for name in free if name in found]
