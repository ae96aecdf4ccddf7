"""Shadow mode: FedAvg trains, and the record says what the rule would have done."""

from dataclasses import replace

import numpy as np

from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.engine.source import Projection
from fedro_flwr.server import special
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import ServerModel, fits
from fedro_flwr.server.record import RoundRecord, ShadowRecord
from fedro_flwr.server.replies import Replies
from fedro_flwr.server.state import State

TURNED_DOWN = 0.25  # A site is turned down below this part of the share that its weight gives it.
_MEAN = make_rule("mean")


def fedavg(config: Config) -> Config:
    """The config that plays FedAvg, for which one reply is enough."""
    return Config(_MEAN, 0, accept_failures=config.accept_failures)


def by_size(replies: Replies) -> Replies:
    sizes = replies.sizes
    weighted = [replace(x, weight=sizes[replies.name(x.node)]) for x in replies.received]
    return replace(replies, received=weighted)


def beside(
    record: RoundRecord,
    verdict: RoundRecord,
    replies: Replies,
    before: State,
    after: State,
    ruled: State,
) -> RoundRecord:
    """FedAvg's `record`, with the rule's `verdict`. FedAvg gave `after`, and the rule `ruled`."""
    if record.kept:
        return record
    found = ShadowRecord(kept=verdict.kept)
    if not verdict.kept:
        found = ShadowRecord(turned_down(verdict, replies), _distance(before, after, ruled))
    own = {key: getattr(verdict, key) for key in ("fhat", "degraded", "shares", "numbers")}
    return replace(record, nodes=verdict.nodes, shadow=found, **own)


@np.errstate(all="ignore")
def _distance(before: State, after: State, ruled: State) -> float | None:
    """The distance between the two results, without running statistics and infinite masks."""
    model = ServerModel(after.model)
    masks = (
        name for name in model.floats if not fits(model.arrays[name], model.arrays[name].dtype)
    )
    source = model.source([ruled.model, before.model], [*special.statistics(model), *masks])
    gap, step = source.sketch(Projection(256)).lengths
    return float(gap / step) if np.isfinite(gap / step) else None


def turned_down(verdict: RoundRecord, replies: Replies) -> tuple[str, ...]:
    """The sites with too small a share. Weights count up to the median, as most rules cap them."""
    if not (nodes := [*verdict.shares]):
        return ()
    by_node = replies.by_node
    weights = np.array([by_node[node].weight for node in nodes])
    due, shares = np.minimum(weights, np.median(weights)), np.array([*verdict.shares.values()])
    low = shares < TURNED_DOWN * due / due.sum() * shares.sum()
    return tuple(
        sorted(replies.name(node) for node, is_low in zip(nodes, low, strict=True) if is_low)
    )
