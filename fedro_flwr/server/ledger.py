"""An account of every site: what became of it in this round, and where it has pulled so far."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedro_flwr._util.words import shorten
from fedro_flwr.aggregators.engine.source import Sketch
from fedro_flwr.aggregators.history import evidence
from fedro_flwr.aggregators.history.table import History, folded
from fedro_flwr.server import statistics
from fedro_flwr.server.metrics import for_the_record
from fedro_flwr.server.model import Received, ServerModel
from fedro_flwr.server.record import NodeRecord
from fedro_flwr.server.replies import Replies

_RESTING = "not asked in this round, since it has stopped answering"
_LONGEST_ERROR = 500  # The most characters that are kept of a client's error.


class Measured(NamedTuple):
    """The measures of a site whose reply was used. The first five are as in `NodeRecord`."""

    share: float | None = None
    fedavg_share: float | None = None
    norm: float | None = None
    agreement: float | None = None
    trust: float | None = None
    doubts: Mapping[str, float] = {}  # Each kind of evidence, in multiples of what is tolerated.
    cause: str | None = None  # What has cost the site the most weight, if the rule says.
    magnitude: float = 1.0  # The size of its running statistics, relative to the median site's.


Measures = dict[str, Measured]  # The measures by site name.


def measure(
    history: History,
    names: Sequence[str],
    step: Sketch,
    model: ServerModel,
    running: ServerModel,
    replies: Sequence[Received],
) -> Measures:
    """What the history says of a round's sites. `running` has the model's running statistics."""
    sites = history.of(names)
    movement, ways = history.movement + folded(step.projections[0]), evidence.directions(sites.sums)
    agreements = evidence.cosines(ways, movement).tolist()
    has_way = (ways.any(axis=1) & movement.any()).tolist()
    # Where most of a model is integers, its floats are no measure of the training.
    is_seen = 2 * model.d > sum(x.size for x in model.arrays.values()) and history.size
    doubts = evidence.doubts(sites, history.size) if is_seen else {}
    magnitudes = statistics.magnitudes(running, replies) if running.floats else np.ones(len(names))
    return {
        name: Measured(
            norm=float(sites.lengths[k]),
            agreement=agreements[k] if has_way[k] else None,
            doubts={kind: each[k] for kind, each in doubts.items()},
            magnitude=magnitudes[k],
        )
        for k, name in enumerate(names)
    }


def account(
    replies: Replies, used: Iterable[str], rejected: Mapping[str, str], measures: Measures
) -> dict[str, NodeRecord]:
    """A record for each site that was sampled, banned or disconnected, ordered by name."""
    sent, name = replies.by_node, replies.name
    nodes = [
        NodeRecord(name(k), k, "rejected", reason, metrics=for_the_record(sent[k]))
        for k, reason in rejected.items()
    ]
    for k in used:
        share, fedavg_share, norm, agreement, trust, *_ = measures.get(name(k), Measured())
        numbers, metrics = (share, norm, agreement, trust), for_the_record(sent[k])
        nodes.append(
            NodeRecord(name(k), k, "used", sent[k].note, *numbers, metrics, {}, fedavg_share)
        )
    nodes += [*_absent(replies), *(NodeRecord(site, None, "banned") for site in replies.banned)]
    nodes += [NodeRecord(site, None, "disconnected") for site in replies.disconnected]
    return {node.name: node for node in sorted(nodes, key=lambda node: node.name)}


def _absent(replies: Replies) -> Iterator[NodeRecord]:
    errors = {replies.name(k): error for k, error in replies.failures if k is not None}
    for site, k in replies.absent.items():
        if site in errors:
            yield NodeRecord(site, k, "failed", shorten(errors[site], _LONGEST_ERROR))
        else:
            yield NodeRecord(site, k, "silent", _RESTING if k in replies.resting else None)
