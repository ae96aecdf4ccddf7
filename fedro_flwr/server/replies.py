"""What came back from the clients, in a form that is the same for both of Flower's APIs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fedro_flwr.server.model import Arrays, Model, Tensors
from fedro_flwr.server.npy import MalformedError


@dataclass(frozen=True)
class Reply:
    """Only `node` comes from Flower. The rest is the client's word."""

    node: str
    tensors: Tensors = field(default_factory=dict)
    metrics: Mapping[str, object] = field(default_factory=dict)
    loss: float = 0.0


@dataclass(frozen=True)
class Inbox:
    replies: Sequence[Reply]
    failed: int = 0  # nodes that Flower reports as failed
    asked: int = 0  # under the Message API, a node that times out leaves no other trace

    @property
    def by_node(self) -> dict[str, Reply]:
        return {reply.node: reply for reply in self.replies}

    @property
    def missing(self) -> int:
        return max(self.failed, self.asked - len(self.by_node))


def count_failed(nodes: Iterable[str | None], replies: Sequence[Reply]) -> int:
    """Count each node once, and none that also replied. None stands for an unnamed node."""
    failed = list(nodes)
    return failed.count(None) + len(set(failed) - {None, *(reply.node for reply in replies)})


def screen(model: Model, replies: Sequence[Reply]) -> tuple[dict[str, Arrays], dict[str, str]]:
    """Give each node one vote. Return the well-formed models, and why the rest were rejected."""
    sent: dict[str, Tensors] = {}
    usable, rejected = {}, {}
    for reply in replies:
        first = sent.setdefault(reply.node, reply.tensors)
        if first is not reply.tensors and first != reply.tensors:
            rejected[reply.node] = "sent replies that differ"
    for node in sorted(sent.keys() - rejected.keys()):
        try:
            usable[node] = model.read(sent[node])
        except MalformedError as error:
            rejected[node] = str(error)
    return usable, rejected
