"""What the operator sees of a round."""

import logging
from dataclasses import dataclass

log = logging.getLogger("flwr")

PREFIX = "fedro_"  # of the metrics that the server reports; no client can use it
_NAMED = 3  # rejected nodes in the log line


@dataclass(frozen=True)
class RoundRecord:
    """One round of training, as handed to `on_round`. Nodes go by Flower's ids, as strings."""

    round: int
    used: tuple[str, ...]
    """The nodes whose replies went to the rule. Empty if the model was kept."""
    rejected: dict[str, str]
    """The nodes whose replies were malformed, each with the reason."""
    missing: int
    """How many of the sampled nodes failed or timed out."""
    fhat: int | None
    """The f̂ applied. None if the model was kept, or f̂ is "auto" or was left out."""
    degraded: bool
    """Whether f̂ was lowered because faulty nodes had used up part of it."""
    kept: str | None
    """Why the model was left as it was. None if it was updated."""
    shares: dict[str, float]
    """Each used node's weight in the result, or the fraction of its coordinates that survived
    trimming. Empty for a rule that is a plain function."""


def counts(record: RoundRecord) -> dict[str, int]:
    """The record as Flower's metrics, which may hold only numbers."""
    values = {
        "used": len(record.used),
        "rejected": len(record.rejected),
        "missing": record.missing,
        "fhat": record.fhat,
        "degraded": record.degraded,
        "kept": record.kept is not None,
    }
    return {PREFIX + key: int(value) for key, value in values.items() if value is not None}


def announce(rule: str, record: RoundRecord) -> None:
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


def complain(callback: str, error: Exception) -> None:
    """Log a callback's exception. Its message may well quote a client."""
    log.error("%s raised %s: %s", callback, type(error).__name__, escape(str(error)[:300]))


def escape(text: str) -> str:
    """Spell out line breaks and control characters, so that text cannot forge a line of a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
