"""An account of every site: what became of it in this round, and where it has pulled so far."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from fedro_flwr.aggregators.cpu import ArraySource
from fedro_flwr.aggregators.kernels.sketch import WIDTH
from fedro_flwr.server.record import NodeRecord
from fedro_flwr.server.replies import Replies

_LONGEST_ERROR = 500  # characters
_LONGEST_UPDATE = 1e30  # so that sums of projections stay finite in float32


class Ledger(TypedDict):
    """It takes a kilobyte for each site, whatever the model's size and the number of rounds."""

    sites: list[str]
    pulls: np.ndarray  # for each site, the sum of its updates, projected
    movement: np.ndarray  # the same for the aggregates


class Measured(NamedTuple):
    """As in `NodeRecord`."""

    norm: float | None = None
    agreement: float | None = None
    trust: float | None = None


Measures = dict[str, Measured]  # by site


def measure(
    ledger: Ledger | None, sites: Sequence[str], updates: ArraySource
) -> tuple[Ledger, Measures]:
    """`updates` has a row for each site, and then the next model."""
    norms, projections = updates.sketch()
    projections[~(norms < _LONGEST_UPDATE)] = 0
    ledger = ledger or Ledger(sites=[], pulls=np.zeros((0, WIDTH)), movement=np.zeros(WIDTH))
    places = {site: k for k, site in enumerate(dict.fromkeys([*ledger["sites"], *sites]))}
    pulls, rows = np.zeros((len(places), WIDTH), np.float32), [places[site] for site in sites]
    pulls[: len(ledger["pulls"])] = ledger["pulls"]
    pulls[rows] += projections[:-1]
    movement, own = ledger["movement"] + projections[-1], pulls[rows].astype(float)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.square(own).sum(axis=1) * np.square(movement).sum())
        cosines = (own * movement).sum(axis=1) / lengths
    agreements = [cosine if np.isfinite(cosine) else None for cosine in cosines.tolist()]
    measures = dict(zip(sites, map(Measured, norms.tolist(), agreements), strict=True))
    return Ledger(sites=[*places], pulls=pulls, movement=movement), measures


def account(
    replies: Replies,
    used: Iterable[str],
    rejected: Mapping[str, str],
    shares: Mapping[str, float],
    measures: Measures,
) -> dict[str, NodeRecord]:
    """A record for each site that was sampled or is banned, in the order of their names."""
    sent, name = replies.by_node, replies.name
    nodes = [
        *(NodeRecord(name(k), k, "rejected", reason) for k, reason in rejected.items()),
        *_absent(replies),
        *(NodeRecord(site, None, "banned") for site in replies.banned),
    ]
    for k in used:
        measured = measures.get(name(k), ())
        nodes.append(NodeRecord(name(k), k, "used", sent[k].note, shares.get(k), *measured))
    return {node.name: node for node in sorted(nodes, key=lambda node: node.name)}


def _absent(replies: Replies) -> list[NodeRecord]:
    """Under the legacy API an exception has no sender, so it is given one only by elimination."""
    errors = {replies.name(k): error for k, error in replies.failures if k is not None}
    unnamed = [error for k, error in replies.failures if k is None]
    nodes = [NodeRecord(site, k, "silent") for site, k in replies.absent.items()]
    open_cases = sum(node.name not in errors for node in nodes)

    def explained(node: NodeRecord) -> NodeRecord:
        if node.name in errors:
            return replace(node, status="failed", reason=_shortened(errors[node.name]))
        if len(unnamed) >= open_cases:
            doubt = f"one of {len(unnamed)} errors, and Flower does not say whose each is"
            same = len(set(unnamed)) == 1
            return replace(node, status="failed", reason=_shortened(unnamed[0]) if same else doubt)
        doubt = f"{len(unnamed)} of {open_cases} absent nodes failed, and Flower does not say which"
        return replace(node, reason=doubt if unnamed else None)

    return [*map(explained, nodes)]


def _shortened(error: str) -> str:
    """Both ends, since a traceback has its cause at the bottom."""
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]} … {error[-half:]}"
