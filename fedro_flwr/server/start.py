"""A starting model that is no single client's choice."""

from collections import Counter
from contextlib import suppress

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.aggregators import make_rule
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Sent, ServerModel, decode_model
from fedro_flwr.server.npy import MalformedError, view
from fedro_flwr.server.replies import Replies, screen
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State


def starting_model(config: Config, replies: Replies) -> Arrays:
    """The clients' consensus, at the scale of a typical client's model.

    The median of independent random models is far smaller than any of them, and would hardly train.
    The server's own noise makes up the difference, so that no client can choose what is added.
    """
    model, rng = ServerModel(consensus(config, replies)), generator(config.seed, "start")
    sent = [each.arrays for each in screen(model, replies)[0] if not model.not_finite(each.arrays)]
    with np.errstate(all="ignore"):
        scaled = {k: _rescaled(model.arrays[k], [x[k] for x in sent], rng) for k in model.floats}
    return model.arrays | scaled


def _rescaled(median: np.ndarray, sent: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    shared = 2 * sum((x == median for x in sent), np.zeros(median.shape, int)) > len(sent)
    if shared.all():
        return median
    drawn = [x[~shared].astype(float) for x in sent]
    variance, low, high = np.median([(x.var(), x.min(), x.max()) for x in drawn], axis=0)
    reach = np.sqrt(3 * max(0, variance - median[~shared].astype(float).var()))
    noisy = (median + reach * rng.uniform(-1, 1, median.shape)).clip(low, high)
    return np.where(shared | ~np.isfinite(noisy), median, noisy).astype(median.dtype)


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
        if alike.count(sent) >= quorum:  # The clients share a seed, and one of them is honest.
            return decode_model(sent)
    fhat = 0 if config.min_clients < 2 else config.fhat  # Some rules need no majority.
    median = Config(make_rule("cwmed"), fhat, config.missing)
    for arrays in map(decode_model, alike):
        state, record = step(median, State(arrays), replies)
        if not record.kept:  # The round is skipped if this client's model is not finite.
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
