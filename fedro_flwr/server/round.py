"""One round of training: screen the replies, settle f̂, apply the rule, and record it all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fedro_flwr.aggregators.history import stored
from fedro_flwr.server import shadow
from fedro_flwr.server.alerts import watch
from fedro_flwr.server.budget import NoSafeResult, remaining_fhat
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import Measures, account
from fedro_flwr.server.model import ServerModel
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies, Usable, not_finite, screen
from fedro_flwr.server.state import State
from fedro_flwr.server.update import update

_Played = tuple[State, RoundRecord, Measures]


def step(config: Config, state: State, replies: Replies) -> tuple[State, RoundRecord]:
    """The state after one more round, and what became of each reply.

    It changes none of its arguments, and neither logs nor stores. So an attacker can try a reply
    on this very function, and throw the new state away.

    >>> import numpy as np
    >>> from fedro_flwr.server.replies import Reply
    >>> sent = {"a": 1.0, "b": 2.0, "c": 1e30, "d": np.nan}
    >>> replies = Replies([Reply(node, {"w": np.array([x])}) for node, x in sent.items()])
    >>> state, record = step(Config.of("cwtm", fhat=1), State({"w": np.zeros(1)}), replies)
    >>> state.model, record.rejected
    ({'w': array([2.])}, {'d': "array 'w' holds NaN or infinity"})
    """
    after, record, measures = (_in_shadow if config.shadow else _play)(config, state, replies)
    if state.check.reason:
        record = replace(record, undone=state.check.reason)
        after = replace(after, check=after.check._replace(reason=None))
    if not config.measure:
        return after, record
    history = stored.from_tree(after.history)
    history, alerts = watch(history, state.alerts, record, replies.sizes, measures)
    after = replace(after, history=stored.to_tree(history), alerts=alerts)
    return after, replace(record, alerts=dict(alerts))


def _play(config: Config, state: State, replies: Replies) -> _Played:
    t, model, missing = state.round + 1, ServerModel(state.model), replies.missing
    usable, rejected = screen(model, replies)
    while True:
        try:
            if not model.arrays:
                raise NoSafeResult("the server has no model, and the replies agree on none")
            fhat = remaining_fhat(config, len(usable), len(rejected), missing)
            updated = update(config, state, model, usable, fhat)
        except NoSafeResult as reason:
            # The kernels notice NaN in passing, so only a round that fails pays for a search.
            if found := not_finite(model, usable):
                usable = [each for each in usable if each.node not in found]
                rejected |= found
                continue
            why = f"{reason}{_common_fault(rejected, len(usable))}"
            nodes = account(replies, (each.node for each in usable), rejected, {})
            record = RoundRecord(t, (), rejected, missing, None, False, why, {}, nodes)
            return replace(state, round=t), record, {}
        used, degraded = tuple(each.node for each in usable), fhat != config.fhat
        after, measures, numbers, overruled = updated
        for site, due in _fedavg_shares(config, replies, usable).items():
            measures[site] = measures[site]._replace(fedavg_share=due)
        nodes = account(replies, used, rejected, measures)
        shares = {x.node: share for x in usable if (share := measures[x.name].share) is not None}
        record = RoundRecord(t, used, rejected, missing, fhat, degraded, None, shares, nodes)
        return after, replace(record, numbers=numbers, overruled=overruled), measures


def _fedavg_shares(config: Config, replies: Replies, usable: Sequence[Usable]) -> dict[str, float]:
    """Each site's share under FedAvg. A fixed rule's default of equal weights is ignored."""
    by_weight, sizes = config.weights != "equal" or config.rule.rule.learns_trust, replies.sizes
    masses = {each.name: each.weight if by_weight else sizes[each.name] for each in usable}
    total = sum(masses.values()) or 1
    return {site: mass / total for site, mass in masses.items()}


def _in_shadow(config: Config, state: State, replies: Replies) -> _Played:
    """The model is FedAvg's. All that is remembered or said of the sites is the rule's."""
    plain = shadow.fedavg(config), State(state.model, state.round), shadow.by_size(replies)
    averaged, record, _ = _play(*plain)
    ruled, verdict, measures = _play(replace(config, shadow=False), state, replies)
    after = replace(ruled, model=averaged.model)
    return after, shadow.beside(record, verdict, replies, state, after, ruled), measures


def _common_fault(rejected: dict[str, str], usable: int) -> str:
    """If most clients make the same mistake, the mistake is likelier to be in the setup."""
    reason, count = (Counter(rejected.values()).most_common(1) or [("", 0)])[0]
    if count < 2 or 2 * count <= usable + len(rejected):
        return ""
    return f". Most replies have one fault ({reason}): do the clients have the server's model?"
