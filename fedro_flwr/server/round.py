"""One round of training: screen the replies, settle f̂, apply the rule, and record it all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedro_flwr.aggregators.contract import Context, no_loss
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.aggregators.source import NotFiniteError
from fedro_flwr.draws import generator
from fedro_flwr.server.budget import NoSafeResult, remaining_fhat
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Model
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies, Usable, not_finite, screen
from fedro_flwr.server.state import State
from fedro_flwr.trees import Tree


def step(config: Config, state: State, replies: Replies) -> tuple[State, RoundRecord]:
    """The state after one more round, and what became of each reply.

    It changes none of its arguments, and neither logs nor stores. So an attacker can try a reply
    on this very function, and throw the new state away.

    >>> from fedro_flwr.server.replies import Reply
    >>> sent = {"a": 1.0, "b": 2.0, "c": 1e30, "d": np.nan}
    >>> replies = Replies([Reply(node, {"w": np.array([x])}) for node, x in sent.items()])
    >>> state, record = step(Config.of("cwtm", fhat=1), State({"w": np.zeros(1)}), replies)
    >>> state.model, record.rejected
    ({'w': array([2.])}, {'d': "array 'w' holds NaN or infinity"})
    """
    t, model, missing = state.round + 1, Model(state.model), replies.missing
    usable, rejected = screen(model, replies)
    while True:
        try:
            if not model.arrays:
                raise NoSafeResult("the server has no model, and the replies agree on none")
            if replies.failed and not config.accept_failures:
                raise NoSafeResult("a client failed, and accept_failures is False")
            needed = config.rule.min_clients
            fhat = remaining_fhat(config, needed, len(usable), len(rejected), missing)
            state, shares = _update(config, state, model, usable, fhat)
        except NoSafeResult as reason:
            # The kernels notice NaN in passing, so only a round that fails pays for a search.
            if found := not_finite(model, usable):
                usable = [each for each in usable if each.node not in found]
                rejected |= found
                continue
            record = RoundRecord(t, (), rejected, missing, None, False, str(reason), {})
            return replace(state, round=t), record
        used, degraded = tuple(each.node for each in usable), fhat != config.fhat
        return state, RoundRecord(t, used, rejected, missing, fhat, degraded, None, shares)


def _update(
    config: Config, state: State, model: Model, usable: Sequence[Usable], fhat: int | None
) -> tuple[State, dict[str, float]]:
    """The next state, and each node's share in its model."""
    models = [each.arrays for each in usable]
    integers = model.medians(models)
    with np.errstate(all="ignore"):
        try:
            outcome, memory = _apply_rule(config, state, model, usable, integers, fhat or 0)
        except (NotFiniteError, np.linalg.LinAlgError):
            if (name := model.not_finite(model.arrays)) is not None:
                raise NoSafeResult(f"array {name!r} of the server's model is not finite") from None
            raise NoSafeResult("the rule overflowed") from None
        arrays = model.unflatten(outcome.model, integers)
    if (name := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"the rule's result is not finite in array {name!r}")
    if config.rule.rule.robust:
        honest = len(models) // 2 + 1 if fhat is None else len(models) - fhat
        model.protect_variances(arrays, models, honest)
    shares = [] if outcome.shares is None else outcome.shares.tolist()
    by_node = {each.node: share for each, share in zip(usable, shares, strict=False)}
    return State(arrays, state.round + 1, memory), by_node


def _apply_rule(
    config: Config,
    state: State,
    model: Model,
    usable: Sequence[Usable],
    integers: Arrays,
    fhat: int,
) -> tuple[Outcome, list[Tree] | None]:
    """Equation 3 of the paper: w + A({w_k - w})."""
    if not model.floats:
        return Outcome(np.empty(0), shares=None), state.rule

    def loss(flat: np.ndarray) -> float:
        assert config.validation_loss is not None
        return config.validation_loss(list(model.unflatten(flat, integers).values()))

    nodes, weights, models = zip(*usable, strict=True)
    t = state.round + 1
    rng = generator(config.seed, "rule", t)
    context = Context[Tree](fhat, rng, t, loss if config.validation_loss else no_loss)
    rows = Rows.of(model.source(models), nodes, weights, config.explain)
    return config.rule(rows, context, state.rule)
