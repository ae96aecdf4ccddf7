"""What the operator reads in Flower's log."""

import logging

from fedro_flwr.server.record import RoundRecord
from fedro_flwr.words import escape

log = logging.getLogger("flwr")

_NAMED = 3  # rejected nodes in a round's line


def log_round(rule: str, record: RoundRecord) -> None:
    """Log one short line, however many nodes misbehaved."""
    level = logging.WARNING if record.rejected or record.kept or record.degraded else logging.INFO
    if not log.isEnabledFor(level):
        return
    parts = [f"model kept: {record.kept}" if record.kept else f"{len(record.used)} replies used"]
    if record.fhat is not None:
        parts[0] += f" with fhat={record.fhat}" + " (degraded)" * record.degraded
    if record.missing:
        parts.append(f"{record.missing} missing")
    if record.rejected:
        named = [f"node {node}: {why}" for node, why in list(record.rejected.items())[:_NAMED]]
        more = ["..."] * (len(record.rejected) > _NAMED)
        parts.append(f"{len(record.rejected)} rejected ({'; '.join(named + more)})")
    log.log(level, "%s, round %d: %s", rule, record.round, escape("; ".join(parts)))


def log_error(callback: str, error: Exception) -> None:
    """Log a callback's exception. Its message may well quote a client."""
    log.error("%s raised %s: %s", callback, type(error).__name__, escape(str(error)[:300]))
