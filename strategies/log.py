"""What the operator reads in Flower's log."""

import logging
from collections.abc import Collection, Mapping
from functools import lru_cache

from fedro_flwr._util.words import escape, listed, shorten
from fedro_flwr.server.record import RoundRecord, ShadowRecord

_MOST_NAMED = 3  # The most rejected nodes, and the most missing ones, that a round's line names.
_MOST_ALERTS = 5  # The most new alerts in one round that get a line each.


def _one_short_line(entry: logging.LogRecord) -> bool:
    """Any line may quote a client, who must not be able to forge another or flood the log."""
    entry.msg, entry.args = shorten(escape(shorten(entry.getMessage(), 1200)), 1200), ()
    return True


log = logging.getLogger("flwr.fedro")
log.addFilter(_one_short_line)


class Warnings:
    """`once` logs a warning once, however many rounds it holds for."""

    def __init__(self) -> None:
        self.once = lru_cache(maxsize=1000)(log.warning)


def log_round(rule: str, record: RoundRecord) -> None:
    level = logging.WARNING if record.rejected or record.missing or record.kept else logging.INFO
    if record.kept and len(record.rejected) > len(record.nodes) / 2:  # The setup is wrong.
        level = logging.ERROR
    if log.isEnabledFor(level):
        log.log(level, "%s, round %d: %s", rule, record.round, describe(record))


def log_alerts(t: int, alerts: Mapping[str, str], earlier: Collection[str]) -> None:
    """Log each alert once as it starts, and once as it ends."""
    started = [site for site in alerts if site not in earlier]
    ended = [site for site in earlier if site not in alerts]
    for site in started[:_MOST_ALERTS]:
        log.warning("ALERT, round %d: %.100s: %s", t, site, alerts[site])
    if rest := started[_MOST_ALERTS:]:
        log.warning("ALERT, round %d: also %s", t, listed(rest))
    if ended:
        log.warning("round %d: the alert has ended for %s", t, listed(ended))


def describe(record: RoundRecord) -> str:
    """The round in one short line, however many nodes misbehaved."""
    text = f"skipped: {record.kept}" if record.kept else f"{len(record.used)} replies used"
    if record.fhat is not None:
        text += f" with fhat={record.fhat}" + (" (degraded)" if record.degraded else "")
    if gone := [name for name, node in record.nodes.items() if node.status == "disconnected"]:
        text += f"; not connected: {listed(gone, _MOST_NAMED)}"
    if record.missing:
        text += f"; {record.missing} missing{_name_a_few(record, 'failed', 'silent')}"
    if record.rejected:
        text += f"; {len(record.rejected)} rejected{_name_a_few(record, 'rejected')}"
    if record.shadow:
        text += f"; in shadow, the rule {_would_have(record.shadow)}"
    return escape(text)


def _would_have(shadow: ShadowRecord) -> str:
    if shadow.kept:
        return f"would have skipped the round: {shadow.kept}"
    text = f"would have turned down {listed(shadow.turned_down, _MOST_NAMED) or 'nobody'}"
    if shadow.distance is not None:
        text += f", and ended {shadow.distance:.2g} steps from this model"
    return text


def _name_a_few(record: RoundRecord, *statuses: str) -> str:
    nodes = [node for status in statuses for node in record.nodes.values() if node.status == status]
    named = []
    for node in nodes[:_MOST_NAMED]:
        name = f"node {node.id}" if node.name == node.id else node.name
        named.append(f"{name}: {shorten(node.reason or 'no reply', 160)}")
    if len(nodes) > _MOST_NAMED:
        named.append("...")
    return f" ({'; '.join(named)})" if nodes else ""


def log_error(callback: str, error: Exception) -> None:
    log.error("%s raised %s: %s", callback, type(error).__name__, error)
