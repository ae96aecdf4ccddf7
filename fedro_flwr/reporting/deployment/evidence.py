"""Which sites deserve a look, and why. This is evidence of faults, and no proof of intent."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from fedro_flwr._util.words import count
from fedro_flwr.reporting.deployment.history import History

LONG, SHORT, ABSURD = 4.0, 0.1, 100.0  # an update's length, over the median of its round
OFTEN, LATELY = 0.2, 3  # a part of a site's rounds, or else its last so many
SETTLED = 10  # rounds before a site's agreement says anything
LOW = 0.3  # of the median agreement


class Finding(NamedTuple):
    site: str
    gravity: float  # from 1 for an outage, to 4 and more for what no healthy site ever does
    words: str


class Suspect(NamedTuple):
    site: str
    evidence: list[str]


def suspects(history: History) -> list[Suspect]:
    """The gravest first."""
    sampled = history.training[history.training.status != "banned"]
    used = sampled[sampled.status == "used"]
    findings = [
        *_lost_replies(sampled, "training"),
        *_lost_replies(history.evaluation[history.evaluation.status != "banned"], "evaluation"),
        *_odd_lengths(used.dropna(subset="size")),
        *_disagreement(used.dropna(subset="agreement")),
    ]
    by_site: dict[str, list[str]] = {}
    for finding in sorted(findings, key=lambda finding: -finding.gravity):
        by_site.setdefault(finding.site, []).append(finding.words)
    return [Suspect(*each) for each in by_site.items()]


def _lost_replies(rows: pd.DataFrame, activity: str) -> Iterator[Finding]:
    rejected, absent = rows.status == "rejected", rows.status.isin(["failed", "silent"])
    for gravity, verb, cases in (
        (4, "Its reply was rejected", _cases(rows, rejected, once_is_enough=rejected)),
        (1, "It failed or stayed silent", _cases(rows, absent)),
    ):
        for site, hits, total in cases:
            reasons = hits.reason.dropna()
            reason = f" The last reason: {reasons.iloc[-1]}" if len(reasons) else ""
            words = f"{verb} {_when(hits, total, f' of {activity}')}.{reason}"
            yield Finding(site, gravity + len(hits) / total, words)


def _odd_lengths(used: pd.DataFrame) -> Iterator[Finding]:
    for site, hits, total in _cases(used, used["size"] > LONG, used["size"] > ABSURD):
        times = f"{hits['size'].median():,.3g} times as long as a typical one"
        yield Finding(site, 3 + len(hits) / total, f"Its update was {times} {_when(hits, total)}.")
    for site, hits, total in _cases(used, used["size"] < SHORT):
        did = "It sent the model back unchanged"
        if size := hits["size"].median():
            did = f"Its update was only {size:.2g} times as long as a typical one"
        yield Finding(site, 2 + 2 * len(hits) / total, f"{did} {_when(hits, total)}.")


def _disagreement(used: pd.DataFrame) -> Iterator[Finding]:
    sites = used.groupby("name").agreement.agg(["last", "count"])
    agreements = sites["last"][sites["count"] >= SETTLED]
    if len(agreements) < 3 or (typical := agreements.median()) <= 0:
        return
    for site, agreement in agreements[agreements < LOW * typical].items():
        way = "point against" if agreement < -0.1 else "have had little to do with"
        yield Finding(
            site,
            2.5 - agreement / 2,
            f"Its updates {way} the model's movement: their agreement is {agreement:.2f}, and a "
            f"typical site's is {typical:.2f}.",
        )


def _cases(
    rows: pd.DataFrame, odd: pd.Series, once_is_enough: pd.Series | bool = False
) -> Iterator[tuple[str, pd.DataFrame, int]]:
    """For each site that was odd often or lately: its odd rounds, and how many it had in all."""
    rows = rows.assign(odd=odd, grave=once_is_enough)
    for site, own in rows[rows.name.isin(rows.name[odd])].groupby("name"):
        often = own.odd.sum() >= max(2, OFTEN * len(own))
        if often or own.odd.tail(LATELY).sum() == LATELY or own.grave.any():
            yield site, own[own.odd], len(own)


def _when(hits: pd.DataFrame, total: int, activity: str = "") -> str:
    first, last = hits["round"].iloc[[0, -1]]
    span = f"in round {first}" if first == last else f"from round {first} to {last}"
    return f"in {len(hits):,} of its {count(total, 'round')}{activity}, {span}"
