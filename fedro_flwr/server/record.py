"""What the operator sees of a round."""

from dataclasses import dataclass
from typing import Any

PREFIX = "fedro_"  # of the metrics that the server reports; no client can use it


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


def counts(record: RoundRecord) -> dict[str, Any]:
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
