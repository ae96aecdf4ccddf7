"""Which sites seem broken now, or are not being heard, each in a sentence. It proves no intent.

An alert starts with a site's second odd round in three, and ends after three ordinary ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util.words import count, shorten
from fedro_flwr.aggregators.history.absent import merged, recalled
from fedro_flwr.aggregators.history.evidence import ALONE
from fedro_flwr.server.ledger import Measured, Measures
from fedro_flwr.server.record import NodeRecord

LONG, ABSURD, SHORT = 10.0, 100.0, 0.02  # An update's length, in typical ones for a site's size.
JUMP = 4.0  # how much more than the others' a site's updates may grow or shrink at once
UNLIKELY = 5e-4  # the chance of so many silent rounds in a row, going by the earlier ones
WINDOW = 3  # of a site's own rounds
DOUBT = 0.8  # Of what `trust` tolerates of a single site, beyond which a round is odd.
SLIGHTED = 5  # Its rounds in a row with under half of FedAvg's share, after which that is an alert.
FORGOTTEN = 100  # rounds without a site, after which its alert ends
_RATE = 0.2  # of running averages

_CAUSES = {
    "conflict": "it keeps pulling against the other sites",
    "reversal": "its updates point against its own earlier ones",
    "agreement": "its updates point back along the model's course",
    "climbing": "its updates grow in the directions in which the model has moved",
    "peaks": "a few of its values change far more than the rest",
    "lag": "like some other sites, it follows the model's course much less than the rest",
    "stubbornness": "like those of some other sites, its updates do not respond to the model",
    "weights": "it shrinks the model's weights, together with some other sites",
    "spikes": "as for some other sites, a few of its values change far more than the rest",
    "likeness": "its updates are too like those of other sites",
    "blame": "it is the likeliest cause of rounds that were undone",
    "size": "its update is too short for the number of examples that it declares",
    "pull": "it pulls much harder than the other sites, and in a direction of its own",
}


class Counts(NamedTuple):
    """A row for each site."""

    names: list[str]
    replies: np.ndarray
    silences: np.ndarray  # apart from those since its last reply
    streaks: np.ndarray  # which are these
    odd: np.ndarray  # for its last rounds, the latest first, 1 where that was
    seen: np.ndarray  # the round
    lengths: np.ndarray  # of its updates on average, in the rounds' medians. 0 until it has one
    slighted: np.ndarray  # Its latest rounds in a row with under half of FedAvg's share.

    @staticmethod
    def new(names: Sequence[str]) -> "Counts":
        replies, silences, streaks, *rest = np.zeros((6, len(names)))
        return Counts([*names], replies, silences, streaks, np.zeros((len(names), WINDOW)), *rest)

    @staticmethod
    def of(tree: Mapping[str, Any]) -> "Counts":
        """Format 3 had other columns too, and lacked the last."""
        kept = {name: tree[name] for name in Counts._fields if name in tree}
        return Counts.new(tree["names"])._replace(**kept)


class Finding(NamedTuple):
    site: str
    words: str
    grave: bool = False  # so that one round is enough


@np.errstate(all="ignore")
def watch(
    memory: Mapping[str, Any] | None,
    t: int,
    nodes: Mapping[str, NodeRecord],
    sizes: Mapping[str, float],
    measures: Measures,
) -> dict[str, Any]:
    """The memory after round t. Its `alerts` go by the sites' names."""
    known = Counts.of(memory["sites"]) if memory else Counts.new([])
    asked = [node for node in nodes.values() if node.status != "banned"]
    counts = recalled(Counts.new([node.name for node in asked]), known)

    judged = {site: each for site, each in measures.items() if each.doubts}
    findings = [*_lost_replies(counts, asked)]
    if len(judged) > 2:
        findings += [*_odd_lengths(counts, sizes, judged), *_odd_statistics(judged)]
    findings += _low_shares(counts, measures)
    findings += _evidence(judged) if len(judged) > 2 else ()
    first = {finding.site: finding for finding in reversed(findings)}

    counts.seen[:] = t
    counts.odd[:] = np.column_stack([[site in first for site in counts.names], counts.odd[:, :-1]])
    alerts = dict(memory["alerts"] if memory else {})
    for site, odd in zip(counts.names, counts.odd.sum(axis=1), strict=True):
        if site in first and (first[site].grave or site in alerts or odd >= 2):
            alerts[site] = first[site].words
        elif not odd:
            alerts.pop(site, None)

    counts = merged(counts, known)
    watched = {
        site for site, seen in zip(counts.names, counts.seen, strict=True) if t - seen < FORGOTTEN
    }
    watched -= {site for site, node in nodes.items() if node.status == "banned"}
    alerts = {site: alerts[site] for site in sorted(alerts.keys() & watched)}
    return {"sites": counts._asdict(), "alerts": alerts}


def _lost_replies(counts: Counts, asked: Sequence[NodeRecord]) -> Iterator[Finding]:
    """Silence is odd if it is unlikely for this site, and for the federation's sites as a whole."""
    absent = np.array([node.status in ("failed", "silent") for node in asked], bool)
    counts.replies[:] += ~absent
    counts.silences[:] += counts.streaks * ~absent
    counts.streaks[:] = (counts.streaks + 1) * absent
    rounds = counts.replies + counts.silences
    common = (counts.silences.sum() + 1) / (rounds.sum() + 2)
    chances = np.maximum(common, counts.silences / (rounds + 1)) ** counts.streaks
    for k, node in enumerate(asked):
        reason = shorten(node.reason or "", 200)
        if node.status == "rejected":
            yield Finding(node.name, f"Its reply was rejected: {reason}", grave=True)
        elif counts.streaks[k] >= WINDOW and chances[k] < UNLIKELY:
            words = f"It has given no result for {count(counts.streaks[k], 'round')}"
            yield Finding(node.name, f"{words}: {reason}" if reason else f"{words}.", grave=True)


def _odd_lengths(counts: Counts, sizes: Mapping[str, float], judged: Measures) -> Iterator[Finding]:
    """Beside the other sites, and beside what is usual for the site, which is learnt here too."""
    norms = np.array([each.norm for each in judged.values()])
    middle, usual_size = np.sort(norms)[len(norms) // 2], np.median([sizes[k] for k in judged])
    for k, site in enumerate(counts.names):
        if site not in judged:
            continue
        ratio, usual = judged[site].norm / middle, counts.lengths[k]
        size = min(max(sizes[site] / usual_size, 0.1), 10)  # which is the site's own word
        jump, rate = ratio / usual if usual else 1, _RATE / 4  # An odd length may be here to stay.
        times = f"{min(ratio, 1e30):,.3g} times as long as a typical one"
        if judged[site].norm == 0:
            yield Finding(site, "It sends the model back unchanged.")
        elif middle and (ratio > LONG * max(1, size) or (jump > JUMP and ratio > 2)):
            yield Finding(site, f"Its update is {times}.", ratio > ABSURD * max(1, size))
        elif ratio < SHORT * min(1, size) or (jump < 1 / JUMP and ratio < 0.1):
            yield Finding(site, f"Its update is only {times}.")
        else:
            rate = _RATE if usual else 1
        if SHORT * min(1, size) < ratio < LONG * max(1, size):
            counts.lengths[k] = (usual or ratio) * jump**rate


def _odd_statistics(judged: Measures) -> Iterator[Finding]:
    for site, each in judged.items():
        if not 1 / ABSURD < each.magnitude < ABSURD:
            times = f"{min(each.magnitude, 1e30):,.3g} times as large as the typical site's"
            yield Finding(site, f"Its running statistics are {times}: are its inputs scaled?", True)


def _low_shares(counts: Counts, measures: Measures) -> Iterator[Finding]:
    """Only under a rule that means to give each site FedAvg's share, and so names a cause."""
    for k, site in enumerate(counts.names):
        share, due, *_, cause, _ = measures.get(site, Measured())
        if cause and share is not None and due is not None:
            counts.slighted[k] = (counts.slighted[k] + 1) * (share < due / 2)
            if counts.slighted[k] >= SLIGHTED or (share < due / 2 and counts.odd[k, 0]):
                shares = f"Its share is {share:.2g}, where FedAvg would give it {due:.2g}"
                yield Finding(site, f"{shares}: {_CAUSES[cause]}.", counts.slighted[k] >= SLIGHTED)


def _evidence(judged: Measures) -> Iterator[Finding]:
    """It is a running average already, so beyond what `trust` tolerates, one round is enough."""
    for site, each in judged.items():
        if (doubt := np.linalg.norm([each.doubts[kind] for kind in ALONE])) > DOUBT:
            words = _CAUSES[max(ALONE, key=each.doubts.__getitem__)]
            yield Finding(site, f"{words.capitalize()}.", grave=bool(doubt > 1))
