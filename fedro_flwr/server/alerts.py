"""Which sites seem broken now, each in a sentence. This is evidence, and no proof of intent.

A round can be odd for a site in several ways, and each is judged beside the other sites and beside
the site's own past. An alert starts with the second odd round in three, and ends after three
ordinary ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.words import count, shorten
from fedro_flwr.aggregators.absent import merged, recalled
from fedro_flwr.aggregators.kernels.small import lengths
from fedro_flwr.server.ledger import WIDTH, Movement
from fedro_flwr.server.record import NodeRecord

LONG, ABSURD, SHORT = 8.0, 100.0, 0.02  # an update's length, in typical ones for a site of its size
JUMP = 4.0  # how much more than the others' a site's updates may grow or shrink at once
REVERSED = -0.2  # the cosine of an update with the site's earlier ones
AGAINST, TURNED, DROP = -0.6, -0.12, 0.25  # the same with the course: always, or after such a fall
NO_SAY = 0.002  # of a vote
UNLIKELY = 5e-4  # the chance of so many silent rounds in a row, going by the earlier ones
WINDOW = 3  # of a site's own rounds
FORGOTTEN = 100  # rounds without a site, after which its alert ends
_RATE = 0.2  # of running averages


class Sites(NamedTuple):
    """A row for each site. Of its averages, an odd round moves only the length, and slowly."""

    names: list[str]
    replies: np.ndarray
    silences: np.ndarray  # apart from those since its last reply
    streaks: np.ndarray  # which are these
    odd: np.ndarray  # for its last rounds, the latest first, 1 where that was
    seen: np.ndarray  # the round
    lengths: np.ndarray  # of its updates on average, in the rounds' medians. 0 until it has one
    following: np.ndarray  # the same for their cosines with the model's course
    directions: np.ndarray  # and for their directions, projected

    @staticmethod
    def new(names: Sequence[str]) -> "Sites":
        n = len(names)
        replies, silences, streaks, seen, usual, following = np.zeros((6, n))
        odd, directions = np.zeros((n, WINDOW)), np.zeros((n, WIDTH), np.float32)
        return Sites([*names], replies, silences, streaks, odd, seen, usual, following, directions)


class Updates(NamedTuple):
    """An entry for each site that sent one in this round."""

    rows: list[int]  # in `Sites`
    ratios: np.ndarray  # of their lengths to the median one
    directions: np.ndarray

    @staticmethod
    def of(sites: Sites, movement: Movement) -> "Updates":
        rows = [k for k, name in enumerate(sites.names) if name in movement.updates]
        norms, projections = map(
            np.array, zip(*(movement.updates[sites.names[k]] for k in rows), strict=True)
        )
        directions = np.nan_to_num(projections / lengths(projections)[:, None])
        return Updates(rows, norms / np.sort(norms)[len(norms) // 2], directions)


class Finding(NamedTuple):
    row: int
    words: str
    grave: bool = False  # so that one round is enough


@np.errstate(all="ignore")
def watch(
    memory: Mapping[str, Any] | None,
    t: int,
    nodes: Mapping[str, NodeRecord],
    sizes: Mapping[str, float],
    movement: Movement | None,
) -> dict[str, Any]:
    """The memory after round t. Its `alerts` go by the sites' names."""
    memory = memory or {"sites": Sites.new([])._asdict(), "course": np.zeros(WIDTH), "alerts": {}}
    known, course = Sites(**memory["sites"]), memory["course"]
    asked = [node for node in nodes.values() if node.status != "banned"]
    sites = recalled(Sites.new([node.name for node in asked]), known)

    findings = [*_lost_replies(sites, asked)]
    updates = Updates.of(sites, movement) if movement else None
    if updates and len(updates.rows) >= 3:
        findings += _odd_updates(sites, asked, sizes, updates, course)
    for k, node in enumerate(asked):
        if node.trust is not None and node.trust < NO_SAY:
            findings.append(Finding(k, "The rule has taken away its vote."))
    first = {finding.row: finding for finding in reversed(findings)}

    sites.seen[:] = t
    sites.odd[:] = np.column_stack([[k in first for k in range(len(asked))], sites.odd[:, :-1]])
    alerts = dict(memory["alerts"])
    for k, name in enumerate(sites.names):
        if k in first and (first[k].grave or name in alerts or sites.odd[k].sum() >= 2):
            alerts[name] = first[k].words
        elif not sites.odd[k].any():
            alerts.pop(name, None)

    if updates:
        _learn(sites, updates, course)
    if movement:
        course = (1 - _RATE) * course + movement.step
    sites = merged(sites, known)
    watched = {
        name for name, seen in zip(sites.names, sites.seen, strict=True) if t - seen < FORGOTTEN
    }
    watched -= {name for name, node in nodes.items() if node.status == "banned"}
    alerts = {name: alerts[name] for name in sorted(alerts.keys() & watched)}
    return {"sites": sites._asdict(), "course": course, "alerts": alerts}


def _lost_replies(sites: Sites, asked: Sequence[NodeRecord]) -> Iterator[Finding]:
    """Silence is odd if it is unlikely for this site, and for the federation's sites as a whole."""
    absent = np.array([node.status in ("failed", "silent") for node in asked], bool)
    sites.replies[:] += ~absent
    sites.silences[:] += sites.streaks * ~absent
    sites.streaks[:] = (sites.streaks + 1) * absent
    rounds = sites.replies + sites.silences
    common = (sites.silences.sum() + 1) / (rounds.sum() + 2)
    chances = np.maximum(common, sites.silences / (rounds + 1)) ** sites.streaks
    for k, node in enumerate(asked):
        reason = shorten(node.reason or "", 200)
        if node.status == "rejected":
            yield Finding(k, f"Its reply was rejected: {reason}", grave=True)
        elif sites.streaks[k] >= WINDOW and chances[k] < UNLIKELY:
            words = f"It has given no result for {count(sites.streaks[k], 'round')}"
            yield Finding(k, f"{words}: {reason}" if reason else f"{words}.", grave=True)


def _odd_updates(
    sites: Sites,
    asked: Sequence[NodeRecord],
    sizes: Mapping[str, float],
    updates: Updates,
    course: np.ndarray,
) -> Iterator[Finding]:
    rows, ratios, directions = updates
    size = np.array([sizes[sites.names[k]] for k in rows])
    size = (size / np.median(size)).clip(0.1, 10)  # which is the site's own word
    jumps = np.where(sites.lengths[rows] > 0, ratios / sites.lengths[rows], 1)
    own = sites.directions[rows]
    with_past = np.einsum("ij,ij->i", directions, own) / lengths(own)
    with_course = directions @ course / np.linalg.norm(course)
    # If all swing back, the step size is to blame.
    steady = np.nan_to_num(np.median([with_past, with_course], axis=1)) > [0, TURNED]
    turned = with_course < np.minimum(TURNED, sites.following[rows] - DROP)
    # If the earlier ones were the fault, the site has been mended.
    mended = (with_course > -REVERSED) & (
        own @ course / lengths(own) < REVERSED * np.linalg.norm(course)
    )
    reversed_ = (with_past < REVERSED) & ~(mended & sites.odd[rows].all(axis=1))
    for i, k in enumerate(rows):
        times = f"{min(ratios[i], 1e30):,.3g} times as long as a typical one"
        if ratios[i] > LONG * max(1, size[i]) or (jumps[i] > JUMP and ratios[i] > 2):
            yield Finding(k, f"Its update is {times}.", ratios[i] > ABSURD)
        elif asked[k].norm == 0 and ratios[i] == 0:
            yield Finding(k, "It sends the model back unchanged.")
        elif ratios[i] < SHORT * min(1, size[i]) or (jumps[i] < 1 / JUMP and ratios[i] < 0.1):
            yield Finding(k, f"Its update is only {times}.")
        elif reversed_[i] and steady[0]:
            yield Finding(k, "Its update points against its own earlier ones.")
        elif (with_course[i] < AGAINST or (turned[i] and sites.lengths[k])) and steady[1]:
            yield Finding(k, "Its update points back along the model's course.")


def _learn(sites: Sites, updates: Updates, course: np.ndarray) -> None:
    for k, ratio, direction in zip(*updates, strict=True):
        if sites.odd[k, 0] and sites.lengths[k] and SHORT < ratio < LONG:  # it may be here to stay
            sites.lengths[k] *= (ratio / sites.lengths[k]) ** (_RATE / 4)
        elif not sites.odd[k, 0] and 0 < ratio < np.inf:
            if direction @ sites.directions[k] < 0 and sites.odd[k, 1]:
                sites.lengths[k] = 0  # it has been mended, and starts afresh
            rate = _RATE if sites.lengths[k] else 1
            sites.lengths[k] += rate * (ratio - sites.lengths[k])
            along = np.nan_to_num(direction @ course / np.linalg.norm(course))
            sites.following[k] += rate * (along - sites.following[k])
            sites.directions[k] += rate * (direction - sites.directions[k])
