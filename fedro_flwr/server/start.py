"""A starting model that is no single client's choice."""

from collections import Counter
from contextlib import suppress

from fedro_flwr.aggregators import make_rule
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Sent, decode_model
from fedro_flwr.server.npy import MalformedError, view
from fedro_flwr.server.replies import Replies
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State


def consensus(config: Config, replies: Replies) -> Arrays:
    """The per-coordinate median of the clients' models, in the layout that most of them have.

    Independent random models are all far apart, so a rule that goes by distance would prefer an
    attacker's zeros. The result is empty if too few clients agree.
    """
    models = [reply.arrays for reply in replies.by_node.values()]
    quorum = 1 + max(
        len(models) // 2, len(replies.asked) // 2 if config.fhat is None else config.fhat
    )
    layouts = [_layout(sent) for sent in models]
    layout, votes = Counter(layouts).most_common(1)[0] if models else ((), 0)
    if not layout or votes < quorum:
        return {}
    alike = [sent for sent, own in zip(models, layouts, strict=True) if own == layout]
    for sent in alike:
        if alike.count(sent) >= quorum:  # clients that share a seed; one of them is honest
            return decode_model(sent)
    for arrays in map(decode_model, alike):
        median = Config(make_rule("cwmed"), config.fhat, config.missing)
        state, record = step(median, State(arrays), replies)
        if not record.kept:  # as it is if this client's model is not finite
            return state.model
    return {}


def _layout(sent: Sent) -> tuple[object, ...]:
    """Names, shapes and dtypes. An array that cannot be read has only its name."""
    layout: dict[str, object] = dict.fromkeys(sent)
    for name, data in sent.items():
        with suppress(MalformedError):
            array = view(data)
            layout[name] = array.shape, array.dtype
    return tuple(layout.items())
