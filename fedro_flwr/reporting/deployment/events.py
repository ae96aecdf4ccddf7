"""What the ledger says has happened, in sentences: alerts, undoing, acts and shadow mode."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from fedro_flwr._util.words import count, listed, printable
from fedro_flwr.reporting.deployment.history import History, Rollback

DELAY = 5  # The number of rounds by which a fault may precede its alert.
MOST_TOLD = 3  # The most alerts of one site that are described.


@dataclass
class Alert:
    site: str
    first: int
    last: int
    words: str  # The alert's text in its first round.
    ended: bool = False


def alerts(history: History) -> list[Alert]:
    """All alerts, in the order in which they began."""
    found, running = list[Alert](), dict[str, Alert]()
    for entry in history.rounds:
        now = entry.alerts or {}
        for site in running.keys() - now.keys():
            running.pop(site).ended = True
        for site, words in now.items():
            if site not in running:
                found.append(running.setdefault(site, Alert(site, entry.round, entry.round, words)))
            running[site].last = entry.round
    return found


def by_site(history: History) -> dict[str, list[str]]:
    """Each site's latest alerts. The sites whose alert has not ended come first."""
    told: dict[str, list[str]] = {}
    for alert in sorted(alerts(history), key=lambda alert: (alert.ended, -alert.last)):
        when = f"Since round {alert.first:,}"
        if alert.ended:
            when = f"In rounds {alert.first:,} to {alert.last:,}"
        before = _saved_before(history, alert.first)
        saved = f"round {before[-1]} is" if before else "no round is"
        told.setdefault(alert.site, []).append(f"{when} ({saved} saved before it): {alert.words}")
    return {site: lines[:MOST_TOLD] for site, lines in told.items()}


def verdict(history: History) -> Iterator[str]:
    if old := [entry.round for entry in history.rounds if entry.alerts is None]:
        yield f"The rounds up to {old[-1]:,} were recorded by a release that raised no alerts."
    if not (found := alerts(history)):
        yield "No site has had an alert in these rounds."
        return
    running = [alert for alert in found if not alert.ended]
    yield (
        f"{count(len(running), 'site')} {'has' if len(running) == 1 else 'have'} an alert now. An "
        "alert is evidence of a fault, and no proof of intent. Unusual data can look like one."
    )
    yield _way_back(history, "The first alert", found[0].first)
    if running and running[0].first > found[0].first:
        yield _way_back(history, "The first that has not ended", running[0].first)


def commands(history: History, folder: Path) -> Iterator[tuple[str, str]]:
    """What the operator can do about the alerts: each purpose, and the command for it."""
    found = alerts(history)
    running = [alert for alert in found if not alert.ended]
    admin = f"python -m fedro_flwr.admin {_word(str(folder.resolve()), 'FOLDER')}"
    if running:
        site = _word(running[0].site, "SITE") if len(running) == 1 else "SITE"
        yield "To leave a site out", f"{admin} ban {site} --why REASON"
        yield "If you know it to be honest", f"{admin} vouch {site} --why REASON"
    if found and (before := _saved_before(history, (running or found)[0].first)):
        yield "To go back, with the server stopped", f"{admin} rollback {before[-1]} --why REASON"


def _word(text: str, placeholder: str) -> str:
    """Text as one word of a POSIX shell, unless it cannot be shown or would read as an option."""
    return shlex.quote(text) if text == printable(text) and text[:1] != "-" else placeholder


def _saved_before(history: History, t: int) -> list[int]:
    return [each for each in history.saved if each < t]


def _way_back(history: History, what: str, t: int) -> str:
    if not (before := _saved_before(history, t)):
        return f"{what} began in round {t:,}, and no earlier round is saved."
    words = f"{what} began in round {t:,}. The last saved round before it is {before[-1]}"
    safer = [each for each in before if each <= t - DELAY] or before[:1]
    if safer != before:
        words += f", and {safer[-1]} is safer, since an alert can take {DELAY} rounds"
    return f"{words}."


def undone(history: History) -> list[tuple[str, str]]:
    """The rounds that were undone, the highest first, each with the reason."""
    found = [(t, f"Round {t:,}", f"By the sites' check: {x}.") for t, x in history.undone.items()]
    for each in history.rollbacks:
        first = each.round + 1
        rounds = f"Rounds {first:,} to {each.through:,}"
        words = f"Rolled back from round {each.through:,} to {each.round:,} at {when(each.time)}."
        if each.alerted:
            words += f" The rounds undone had alerts for {listed(each.alerted)}."
        if each.why:
            words += f" Reason: {each.why}"
        found.append((first, rounds if first < each.through else f"Round {first:,}", words))
    return [(rounds, words) for _, rounds, words in sorted(found, reverse=True)]


def audit_trail(history: History) -> list[tuple[str, str, str, str]]:
    """The time, user, action and reason of all that operators did, the latest first."""
    lines = []
    for act in reversed(history.acts):
        if isinstance(act, Rollback):
            user, what = "(not recorded)", f"rollback from round {act.last:,} to {act.round:,}"
        else:
            user, what = "(edit of a file)", f"{act.kind} {act.site} (round {act.round:,})"
        lines.append((when(act.time), act.user or user, what, act.why or ""))
    return lines


def shadow(history: History) -> Iterator[str]:
    if not (rounds := {entry.round: entry.shadow for entry in history.rounds if entry.shadow}):
        return
    yield (
        f"In {count(len(rounds), 'round')} of shadow mode, the last of them round {max(rounds):,}, "
        "the model was not protected."
    )
    sites = Counter(site for each in rounds.values() for site in each.turned_down).most_common(10)
    whom = ", ".join(f"{site} in {count(times, 'round')}" for site, times in sites)
    yield f"The rule would have turned down {whom or 'nobody'}."
    if distances := [each.distance for each in rounds.values() if each.distance is not None]:
        yield (
            f"Its model would have differed by {median(distances):.2g} of FedAvg's step in a "
            f"typical round, and by {max(distances):.2g} at most."
        )
    if skipped := [each.kept for each in rounds.values() if each.kept]:
        yield f"It would have skipped {count(len(skipped), 'round')}, the last since: {skipped[-1]}"


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
