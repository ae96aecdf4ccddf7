"""From the usable replies to the next state."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.engine.source import Projection, Source
from fedro_flwr.aggregators.history import evidence, stored
from fedro_flwr.aggregators.history.table import History
from fedro_flwr.aggregators.rows import Outcome
from fedro_flwr.server import special, statistics
from fedro_flwr.server.aggregation import Aggregation
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.check import SERVER
from fedro_flwr.server.config import Config
from fedro_flwr.server.dominance import dominant_arrays
from fedro_flwr.server.ledger import Measured, Measures, measure
from fedro_flwr.server.model import Arrays, ServerModel
from fedro_flwr.server.replies import Usable
from fedro_flwr.server.state import State

_MOST_READ_WHOLE = 2**21  # For the alerts alone, a larger model's replies are only sampled.
_TRIMMED_MEAN, _MEDIAN = make_rule("cwtm"), make_rule("cwmed")


class Updated(NamedTuple):
    state: State
    measures: Measures
    numbers: dict[str, float]  # The numbers that the rule itself has returned.
    overruled: tuple[str, ...]  # The arrays that the rule left as they were; see `RoundRecord`.


@np.errstate(all="ignore")
def update(
    config: Config, state: State, model: ServerModel, usable: Sequence[Usable], fhat: int | None
) -> Updated:
    _, sites, given, models = zip(*usable, strict=True)
    weights, rule = config.weights_for(given, fhat), config.rule.rule
    aggregation = Aggregation.of(config, state, fhat or 0, sites, weights, models)
    honest = len(models) // 2 + 1 if fhat is None else len(models) - fhat

    # A rule that learns whom to trust hears a minority too, which may alone train some arrays.
    witnesses = honest if rule.robust and not rule.learns_trust else len(models)
    unchanged = special.unchanged(model, models)
    constants = [k for k, same in unchanged.items() if same >= witnesses or _is_mask(model, k)]
    settled, running = _settle(aggregation, model, constants, fhat is None)
    apart = dict(state.apart)
    for name in _apart(aggregation, model, settled, state.apart.keys()):
        part = model.only([name])
        loss = aggregation.loss(part, model.arrays | settled, {})
        outcome, apart[name] = aggregation.apply(config.rule, part, {}, loss, apart.get(name))
        settled |= part.unflatten(outcome.model, {})
    aside = {name for name, x in settled.items() if x is not model.arrays[name]}
    aside.update(running.floats)
    source = model.source(models, settled, aside) if model.floats else None
    loss = aggregation.loss(model, model.arrays, settled)
    outcome, memory = aggregation.apply(
        config.rule, model, settled, loss, state.for_rule(config), source
    )
    if rule.learns_trust and outcome.shares is not None and outcome.shares.any():
        part = running.only([name for name in running.floats if name not in apart])
        settled |= statistics.averaged(part, models, outcome.shares) if part.floats else {}
    arrays = model.unflatten(outcome.model, settled)
    if validation := aggregation.validation:
        if rule.learns_trust and SERVER not in state.check.sites:
            state = replace(state, check=state.check.standing(validation.losses(model.arrays)))
        validation.check(model.arrays)
    if (broken := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"the rule's result is not finite in array {broken!r}")
    if rule.robust:
        model.keep_signs(arrays, models, honest)

    after = replace(state, model=arrays, round=aggregation.t, apart=apart)
    after = after.after_rule(config, memory)
    measures = dict.fromkeys(sites, Measured())
    if source and config.measure:
        history = stored.from_tree(after.history)
        projection = history.projection
        if not config.rule.keeps_history:
            projection = projection._replace(is_sampled=model.d > _MOST_READ_WHOLE)
            history = _observed(history, sites, source, projection)
            after = replace(after, history=stored.to_tree(history))
        step = model.source([arrays], settled, aside).sketch(projection)
        measures = measure(history, sites, step, model, running, models)
    disputed = (name for name, same in unchanged.items() if same < len(models))
    overruled = tuple(k for k in disputed if special.equal(arrays[k], model.arrays[k]))
    return Updated(after, _with_verdicts(measures, outcome), {**outcome.numbers}, overruled)


def _observed(
    history: History, sites: Sequence[str], source: Source, projection: Projection
) -> History:
    """The history with this round in it, under a rule that does not keep it itself."""
    updates = source.sketch(projection)
    if projection.is_sampled and not updates.lengths.all():  # A sample can miss a sparse update.
        updates = updates._replace(lengths=source.sketch(history.projection).lengths)
    seen = evidence.observe(history, sites, updates, source.sketch_of_w(projection))
    return seen.history.having(seen.sites)


def _with_verdicts(measures: Measures, outcome: Outcome) -> Measures:
    """Add the rule's shares, votes and reasons. A bucket's vote belongs to no site."""
    shares = [None] * len(measures) if outcome.shares is None else outcome.shares.tolist()
    return {
        site: each._replace(
            share=share, trust=outcome.votes.get(site), cause=outcome.reasons.get(site)
        )
        for (site, each), share in zip(measures.items(), shares, strict=True)
    }


def _is_mask(model: ServerModel, name: str) -> bool:
    """An array that is not finite can only be a constant."""
    return model.only([name]).broken(apart_from=()) is not None


def _settle(
    aggregation: Aggregation, model: ServerModel, constants: Sequence[str], by_majority: bool
) -> tuple[Arrays, ServerModel]:
    """The next values of the arrays that the rule is not asked about; and the statistics."""
    rule, settled = aggregation.config.rule, model.medians(aggregation.models)
    for name in constants:
        settled[name] = model.arrays[name]
        if any(model.only([name]).not_finite(reply) for reply in aggregation.models):
            raise NoSafeResult(f"a reply is not finite in array {name!r}")
    running = model.only([name for name in special.statistics(model) if name not in settled])
    if rule.rule.robust and not rule.per_coordinate:
        # Statistics go value by value, since one variance may be a billion times another.
        taken = special.chosen(model, aggregation.config.apart)
        part = model.only([name for name in running.floats if name not in taken])
        trim = _MEDIAN if by_majority or not rule.needs_fhat else _TRIMMED_MEAN
        settled |= part.unflatten(aggregation.apply(trim, part, {})[0].model, {})
    return settled, running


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
