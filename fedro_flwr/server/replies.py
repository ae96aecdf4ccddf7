"""What came back from the clients, and which of it can be used."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fedro_flwr.server.model import Received, Sent, ServerModel
from fedro_flwr.server.npy import MalformedError


@dataclass(frozen=True)
class Reply:
    """`node`, `weight`, `note` and `fault` are the server's word, and the rest is the client's."""

    node: str
    arrays: Sent = field(default_factory=dict)
    metrics: Mapping[str, object] = field(default_factory=dict)
    loss: float | None = None  # The loss of an evaluation, on the legacy API.
    examples: object = None
    weight: float = 1.0
    note: str | None = None  # A remark for the site's record.
    # The reply's ConfigRecords.
    configs: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    fault: str | None = None  # Why the reply cannot be used, if its envelope shows that.


class Failure(NamedTuple):
    node: str | None  # The node that failed, or None if Flower does not say.
    error: str


@dataclass(frozen=True)
class Replies:
    """Nodes go by Flower's ids. A site may have several, of which one has its vote."""

    received: Sequence[Reply]
    failures: Sequence[Failure] = ()
    asked: Collection[str] = ()  # The sampled nodes. One that times out may leave no other trace.
    names: Mapping[str, str] = field(default_factory=dict)  # The sites' names, by node.
    banned: Collection[str] = ()  # The banned sites, which appear in no other field.
    # The nodes in `asked` that had gone silent, and were sent nothing.
    resting: Collection[str] = ()
    disconnected: Collection[str] = ()  # The named sites that could not be sampled.

    def name(self, node: str) -> str:
        return self.names.get(node, node)

    @property
    def by_node(self) -> dict[str, Reply]:
        return {reply.node: reply for reply in self.received}

    @property
    def sizes(self) -> dict[str, float]:
        """The sites' numbers of examples, by their own word. If none has any, each has 1."""
        said = {self.name(reply.node): reply.examples for reply in self.received}
        sizes = {
            site: float(k) if isinstance(k, int | float) and 0 < k < 2**64 else 0.0
            for site, k in said.items()
        }
        return sizes if any(sizes.values()) else dict.fromkeys(sizes, 1.0)

    @property
    def absent(self) -> dict[str, str]:
        """The sites that were asked or have failed, and sent no reply, each with its node."""
        named = (failure.node for failure in self.failures if failure.node is not None)
        replied = {self.name(reply.node) for reply in self.received}
        return {self.name(k): k for k in (*self.asked, *named) if self.name(k) not in replied}

    @property
    def missing(self) -> int:
        """The number of missing replies. A failure without a sender counts as an absent site's."""
        anonymous = 0 if self.asked else sum(each.node is None for each in self.failures)
        return len(self.absent) + anonymous


class Usable(NamedTuple):
    """A reply whose arrays fit the server's model."""

    node: str
    name: str
    weight: float
    arrays: Received


def screen(model: ServerModel, replies: Replies) -> tuple[list[Usable], dict[str, str]]:
    """Give each site one vote. Return the well-formed replies, and why the rest were rejected."""
    first: dict[str, Reply] = {}
    usable, rejected = [], {}
    for reply in sorted(replies.received, key=attrgetter("node")) if model.arrays else ():
        earlier = first.setdefault(replies.name(reply.node), reply)
        # Two nodes of an honest site differ too, and that must not use up f̂.
        again = earlier.node == reply.node and earlier.arrays is not reply.arrays
        if again and not _are_equal(earlier.arrays, reply.arrays):
            rejected[earlier.node] = "sent replies that differ"
    for name, reply in sorted(first.items()):
        try:
            if reply.fault:
                rejected[reply.node] = reply.fault
            elif reply.node not in rejected:
                usable.append(Usable(reply.node, name, reply.weight, model.read(reply.arrays)))
        except MalformedError as error:
            rejected[reply.node] = str(error)
    return usable, rejected


def _are_equal(a: Sent, b: Sent) -> bool:
    return a.keys() == b.keys() and all(_bytes(a[name]) == _bytes(b[name]) for name in a)


def _bytes(sent: bytes | np.ndarray) -> bytes:
    return sent.tobytes() if isinstance(sent, np.ndarray) else sent


def not_finite(model: ServerModel, usable: Sequence[Usable]) -> dict[str, str]:
    """The nodes that sent NaN or an infinity, which `screen` does not look for, and where."""
    names = {each.node: model.not_finite(each.arrays) for each in usable}
    return {k: f"array {v!r} holds NaN or infinity" for k, v in names.items() if v is not None}


def is_for_nan(reason: str) -> bool:
    """Whether a reply was rejected for values that are not finite, here or as it was converted."""
    return reason.endswith("NaN or infinity") or "values that are not finite" in reason
