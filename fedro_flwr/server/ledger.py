"""An account of every site: what became of it in this round, and where it has pulled so far."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from fedro_flwr._util.words import shorten
from fedro_flwr.aggregators.absent import merged, recalled
from fedro_flwr.aggregators.source import Projection, Sketch
from fedro_flwr.server.metrics import for_the_record
from fedro_flwr.server.record import NodeRecord
from fedro_flwr.server.replies import Replies

WIDTH = 256  # of a projection
PROJECTION = Projection(WIDTH)
_RESTING = "not asked in this round, since it has stopped answering"
_LONGEST_ERROR = 500  # characters
_LONGEST_UPDATE = 1e30  # so that sums of projections stay finite in float32


class Ledger(TypedDict):
    """It takes a kilobyte for each site, whatever the model's size and the number of rounds."""

    sites: list[str]  # the most recently seen first
    pulls: np.ndarray  # for each site, the sum of its updates, projected
    movement: np.ndarray  # the same for the aggregates


class _Pulls(NamedTuple):
    sites: list[str]
    pulls: np.ndarray


class Movement(NamedTuple):
    """Of one round, projected."""

    updates: dict[str, tuple[float, np.ndarray]]  # by site, each with its length
    step: np.ndarray


class Measured(NamedTuple):
    """As in `NodeRecord`."""

    norm: float | None = None
    agreement: float | None = None
    trust: float | None = None


Measures = dict[str, Measured]  # by site


def measure(
    ledger: Ledger | None, sites: Sequence[str], updates: Sketch, step: Sketch
) -> tuple[Ledger, Measures, Movement]:
    """`updates` has a row for each site, and `step` one for the next model."""
    norms, _, projections = map(np.concatenate, zip(updates, step, strict=True))
    projections[~(norms < _LONGEST_UPDATE)] = 0
    ledger = ledger or Ledger(sites=[], pulls=np.zeros((0, WIDTH), "f4"), movement=np.zeros(WIDTH))
    known = _Pulls(ledger["sites"], ledger["pulls"])
    present = recalled(_Pulls([*sites], np.zeros((len(sites), WIDTH), np.float32)), known)
    present.pulls[:] += projections[:-1]
    movement, own = ledger["movement"] + projections[-1], present.pulls.astype(float)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.square(own).sum(axis=1) * np.square(movement).sum())
        cosines = (own * movement).sum(axis=1) / lengths
    agreements = [cosine if np.isfinite(cosine) else None for cosine in cosines.tolist()]
    measures = dict(zip(sites, map(Measured, norms.tolist(), agreements), strict=True))
    sent = {site: (norms[k], projections[k]) for k, site in enumerate(sites)}
    names, pulls = merged(present, known)
    after = Ledger(sites=names, pulls=pulls, movement=movement)
    return after, measures, Movement(sent, projections[-1])


def account(
    replies: Replies,
    used: Iterable[str],
    rejected: Mapping[str, str],
    shares: Mapping[str, float],
    measures: Measures,
) -> dict[str, NodeRecord]:
    """A record for each site that was sampled or is banned, in the order of their names."""
    sent, name = replies.by_node, replies.name
    nodes = [NodeRecord(name(k), k, "rejected", reason) for k, reason in rejected.items()]
    for k in used:
        measured = measures.get(name(k), ())
        nodes.append(NodeRecord(name(k), k, "used", sent[k].note, shares.get(k), *measured))
    nodes = [replace(node, metrics=for_the_record(sent[str(node.id)])) for node in nodes]
    nodes += [*_absent(replies), *(NodeRecord(site, None, "banned") for site in replies.banned)]
    return {node.name: node for node in sorted(nodes, key=lambda node: node.name)}


def _absent(replies: Replies) -> Iterator[NodeRecord]:
    errors = {replies.name(k): error for k, error in replies.failures if k is not None}
    for site, k in replies.absent.items():
        if site in errors:
            yield NodeRecord(site, k, "failed", shorten(errors[site], _LONGEST_ERROR))
        else:
            yield NodeRecord(site, k, "silent", _RESTING if k in replies.resting else None)
