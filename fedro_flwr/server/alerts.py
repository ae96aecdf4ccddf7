"""Which sites seem broken now, or are not being heard, each in a sentence. It proves no intent.

An alert starts with a site's second odd round in three, and ends after three ordinary ones.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedro_flwr._util.words import count, shorten
from fedro_flwr.aggregators.history.evidence import ALONE
from fedro_flwr.aggregators.history.table import WINDOW, History, Sites
from fedro_flwr.server.ledger import Measured, Measures
from fedro_flwr.server.record import NodeRecord, RoundRecord

# An update is long, absurd or short at these multiples of the typical length for its site's size.
LONG, ABSURD, SHORT = 10.0, 100.0, 0.02
JUMP = 4.0  # How much more than the others' a site's updates may grow or shrink at once.
UNLIKELY = 5e-4  # A run of silent rounds is odd if the earlier rounds make it as rare as this.
DOUBT = 0.8  # A round is odd beyond this part of the doubt that `trust` tolerates in one site.
SLIGHTED = 5  # So many rounds in a row with under half of FedAvg's share raise an alert.
FORGOTTEN = 100  # A site's alert ends after so many rounds in which it was not asked.
_RATE = 0.2  # The rate of the running average of a site's lengths.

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


class Finding(NamedTuple):
    site: str
    words: str
    grave: bool = False  # Whether one such round is enough for an alert.


@np.errstate(all="ignore")
def watch(
    history: History,
    earlier: Mapping[str, str],
    record: RoundRecord,
    sizes: Mapping[str, float],
    measures: Measures,
) -> tuple[History, dict[str, str]]:
    """The history and the alerts after a round. Alerts, the `earlier` too, go by site name."""
    asked = [node for node in record.nodes.values() if node.status != "banned"]
    sites = history.of([node.name for node in asked])

    judged = {site: each for site, each in measures.items() if each.doubts}
    findings = [*_lost_replies(sites, asked)]
    if len(judged) > 2:
        findings += [*_odd_lengths(sites, sizes, judged), *_odd_statistics(judged)]
    findings += _low_shares(sites, measures)
    findings += _evidence(judged) if len(judged) > 2 else ()
    first = {finding.site: finding for finding in reversed(findings)}

    sites.seen[:] = record.round
    sites.odd[:] = np.column_stack([[site in first for site in sites.ids], sites.odd[:, :-1]])
    alerts = dict(earlier)
    for site, odd in zip(sites.ids, sites.odd.sum(axis=1), strict=True):
        if site in first and (first[site].grave or site in alerts or odd >= 2):
            alerts[site] = first[site].words
        elif not odd:
            alerts.pop(site, None)

    history = history.having(sites)
    recent = record.round - history.sites.seen < FORGOTTEN
    watched = {*compress(history.sites.ids, recent)}
    watched -= {site for site, node in record.nodes.items() if node.status == "banned"}
    return history, {site: alerts[site] for site in sorted(alerts.keys() & watched)}


def _lost_replies(sites: Sites, asked: Sequence[NodeRecord]) -> Iterator[Finding]:
    """Silence is odd if it is unlikely for this site, and for the federation's sites as a whole."""
    absent = np.array([node.status in ("failed", "silent", "disconnected") for node in asked], bool)
    sites.replies[:] += ~absent
    sites.silences[:] += sites.streaks * ~absent
    sites.streaks[:] = (sites.streaks + 1) * absent
    rounds = sites.replies + sites.silences
    common = (sites.silences.sum() + 1) / (rounds.sum() + 2)
    chances = np.maximum(common, sites.silences / (rounds + 1)) ** sites.streaks
    for k, node in enumerate(asked):
        reason = shorten(node.reason or "", 200)
        if node.status == "rejected":
            yield Finding(node.name, f"Its reply was rejected: {reason}", grave=True)
        elif sites.streaks[k] >= WINDOW and node.status == "disconnected":
            rounds = count(sites.streaks[k], "round")
            yield Finding(node.name, f"It is not connected, and has missed {rounds}.", grave=True)
        elif sites.streaks[k] >= WINDOW and chances[k] < UNLIKELY:
            words = f"It has given no result for {count(sites.streaks[k], 'round')}"
            yield Finding(node.name, f"{words}: {reason}" if reason else f"{words}.", grave=True)


def _odd_lengths(sites: Sites, sizes: Mapping[str, float], judged: Measures) -> Iterator[Finding]:
    """Compare each length with the others and with its site's usual one, and update the usual."""
    norms = np.array([each.norm for each in judged.values()])
    middle, usual_size = np.sort(norms)[len(norms) // 2], np.median([sizes[k] for k in judged])
    for k, site in enumerate(sites.ids):
        if site not in judged:
            continue
        ratio, usual = judged[site].norm / middle, sites.usual[k]
        size = min(max(sizes[site] / usual_size, 0.1), 10)  # Sites declare their own sizes.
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
            sites.usual[k] = (usual or ratio) * jump**rate


def _odd_statistics(judged: Measures) -> Iterator[Finding]:
    for site, each in judged.items():
        if not 1 / ABSURD < each.magnitude < ABSURD:
            times = f"{min(each.magnitude, 1e30):,.3g} times as large as the typical site's"
            yield Finding(site, f"Its running statistics are {times}: are its inputs scaled?", True)


def _low_shares(sites: Sites, measures: Measures) -> Iterator[Finding]:
    """A low share is odd only under a rule that aims at FedAvg's shares, and so names a cause."""
    for k, site in enumerate(sites.ids):
        share, due, *_, cause, _ = measures.get(site, Measured())
        if cause and share is not None and due is not None:
            sites.slighted[k] = (sites.slighted[k] + 1) * (share < due / 2)
            if sites.slighted[k] >= SLIGHTED or (share < due / 2 and sites.odd[k, 0]):
                shares = f"Its share is {share:.2g}, where FedAvg would give it {due:.2g}"
                yield Finding(site, f"{shares}: {_CAUSES[cause]}.", sites.slighted[k] >= SLIGHTED)


def _evidence(judged: Measures) -> Iterator[Finding]:
    """Evidence is a running average, so one round beyond what `trust` tolerates is enough."""
    for site, each in judged.items():
        if (doubt := math.hypot(*(each.doubts[kind] for kind in ALONE))) > DOUBT:
            words = _CAUSES[max(ALONE, key=each.doubts.__getitem__)]
            yield Finding(site, f"{words.capitalize()}.", grave=bool(doubt > 1))
