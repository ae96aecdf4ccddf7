"""A starting model that is no single client's choice."""

from collections import Counter
from contextlib import suppress

from fedro_flwr.server.model import Model, Tensors
from fedro_flwr.server.npy import MalformedError, decode
from fedro_flwr.server.replies import Inbox
from fedro_flwr.strategies.defence import Defence


def consensus(defence: Defence, inbox: Inbox) -> Tensors | None:
    """The per-coordinate median of the clients' models, in the layout that most of them have.

    Independent random models are all far apart, so a rule that goes by distance would prefer an
    attacker's zeros. Returns None if too few clients agree.
    """
    models = [reply.tensors for reply in inbox.by_node.values()]
    quorum = 1 + max(len(models) // 2, inbox.asked // 2 if defence.fhat is None else defence.fhat)
    layouts = [_layout(tensors) for tensors in models]
    layout, votes = Counter(layouts).most_common(1)[0] if models else ((), 0)
    if not layout or votes < quorum:
        return None
    alike = [tensors for tensors, own in zip(models, layouts, strict=True) if own == layout]
    for tensors in alike:
        if alike.count(tensors) >= quorum:  # clients that share a seed; one of them is honest
            return tensors
    for tensors in alike:
        model = Model(tensors)
        if model.not_finite(model.arrays) is None:
            return Defence("cwmed", defence.fhat, defence.missing).step(0, model, inbox).tensors
    return None


def implied_model(defence: Defence, inbox: Inbox) -> Model | None:
    """Stands in for w when a caller aggregates without having configured a round."""
    tensors = consensus(defence, inbox)
    return Model(tensors) if tensors else None


def _layout(tensors: Tensors) -> tuple[object, ...]:
    """Names, shapes and dtypes. An array that cannot be read has only its name."""
    layout: dict[str, object] = dict.fromkeys(tensors)
    for name, data in tensors.items():
        with suppress(MalformedError):
            array = decode(data)
            layout[name] = array.shape, array.dtype
    return tuple(layout.items())
