"""What the operator reads in Flower's log."""

import logging

from fedro_flwr._util.words import escape
from fedro_flwr.server.record import RoundRecord

log = logging.getLogger("flwr")

_NAMED = 3  # nodes in a round's line, of the rejected and of the missing
_QUOTED = 160  # characters of a client's error
_MOST_WARNINGS = 1000  # that are remembered


class Warnings:
    """Logs each warning once, however many rounds it holds for."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, warning: str) -> None:
        if warning not in self._given and len(self._given) < _MOST_WARNINGS:
            self._given.add(warning)
            log.warning("%s", warning)


def log_round(rule: str, record: RoundRecord) -> None:
    """Log one short line, however many nodes misbehaved."""
    faulty = record.rejected or record.missing or record.kept or record.degraded
    level = logging.WARNING if faulty else logging.INFO
    if record.kept and len(record.rejected) > len(record.nodes) / 2:  # the setup is wrong
        level = logging.ERROR
    if not log.isEnabledFor(level):
        return
    parts = [f"model kept: {record.kept}" if record.kept else f"{len(record.used)} replies used"]
    if record.fhat is not None:
        parts[0] += f" with fhat={record.fhat}" + " (degraded)" * record.degraded
    if record.missing:
        parts.append(f"{record.missing} missing{_some(record, 'failed', 'silent')}")
    if record.rejected:
        parts.append(f"{len(record.rejected)} rejected{_some(record, 'rejected')}")
    log.log(level, "%s, round %d: %s", rule, record.round, escape("; ".join(parts)))


def _some(record: RoundRecord, *statuses: str) -> str:
    nodes = [node for status in statuses for node in record.nodes.values() if node.status == status]
    named = [
        f"{'node ' * (node.name == node.id)}{node.name}: {(node.reason or 'no reply')[:_QUOTED]}"
        for node in nodes[:_NAMED]
    ]
    return f" ({'; '.join(named + ['...'] * (len(nodes) > _NAMED))})" if nodes else ""


def log_error(callback: str, error: Exception) -> None:
    """Log a callback's exception. Its message may well quote a client."""
    log.error("%s raised %s: %s", callback, type(error).__name__, escape(str(error)[:300]))
