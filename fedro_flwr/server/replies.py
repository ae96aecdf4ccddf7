"""What came back from the clients, and which of it can be used."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedro_flwr.server.model import Arrays, Model, Sent
from fedro_flwr.server.npy import MalformedError


@dataclass(frozen=True)
class Reply:
    """`node` and `weight` are the server's word, and the rest is the client's."""

    node: str
    arrays: Sent = field(default_factory=dict)
    metrics: Mapping[str, object] = field(default_factory=dict)
    loss: float = 0.0
    weight: float = 1.0


@dataclass(frozen=True)
class Replies:
    received: Sequence[Reply]
    failed: int = 0  # nodes that are known to have failed
    asked: int = 0  # a node that times out may leave no other trace

    @property
    def by_node(self) -> dict[str, Reply]:
        return {reply.node: reply for reply in self.received}

    @property
    def missing(self) -> int:
        return max(self.failed, self.asked - len(self.by_node))


class Usable(NamedTuple):
    """A reply whose arrays fit the server's model."""

    node: str
    weight: float
    arrays: Arrays


def count_failed(nodes: Iterable[str | None], received: Sequence[Reply]) -> int:
    """Count each node once, and none that also replied. None stands for an unnamed node."""
    failed = list(nodes)
    return failed.count(None) + len(set(failed) - {None, *(reply.node for reply in received)})


def screen(model: Model, replies: Replies) -> tuple[list[Usable], dict[str, str]]:
    """Give each node one vote. Return the well-formed replies, and why the rest were rejected."""
    first: dict[str, Reply] = {}
    usable, rejected = [], {}
    for reply in replies.received if model.arrays else ():
        earlier = first.setdefault(reply.node, reply).arrays
        if earlier is not reply.arrays and earlier != reply.arrays:
            rejected[reply.node] = "sent replies that differ"
    for node in sorted(first.keys() - rejected.keys()):
        try:
            usable.append(Usable(node, first[node].weight, model.read(first[node].arrays)))
        except MalformedError as error:
            rejected[node] = str(error)
    return usable, rejected


def not_finite(model: Model, usable: Sequence[Usable]) -> dict[str, str]:
    """The nodes that sent NaN or an infinity, which `screen` does not look for, and where."""
    names = {each.node: model.not_finite(each.arrays) for each in usable}
    return {k: f"array {v!r} holds NaN or infinity" for k, v in names.items() if v is not None}
