"""What the operator sees of a round."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

PREFIX = "fedro_"  # The prefix of the metrics that the server reports. No client can use it.

Status: TypeAlias = Literal["used", "rejected", "failed", "silent", "disconnected", "banned"]


@dataclass(frozen=True)
class NodeRecord:
    """What became of one site in one round. The numbers are None unless its reply was used.

    Examples:
        >>> def on_round(record):
        ...     for name, node in record.nodes.items():
        ...         print(name, node.status, node.share)
        >>> oslo = NodeRecord("Oslo", "7", "used", share=1.0)
        >>> on_round(RoundRecord(1, ("7",), {}, 0, 0, False, None, {"7": 1.0}, {"Oslo": oslo}))
        Oslo used 1.0
    """

    name: str
    """The site's name, or else its node's id."""
    id: str | None
    """Flower's id for its node. None for a disconnected or banned site."""
    status: Status
    """In a skipped round, "used" means only that its reply was well-formed."""
    reason: str | None = None
    """Why it was rejected, or the error that it failed with, which is the client's own text."""
    share: float | None = None
    """Its weight in the result, as in `RoundRecord.shares`."""
    norm: float | None = None
    """The length of its update, without running statistics and the arrays in `apart`. Under a
    fixed rule, it is estimated from a sample if the model has over two million values."""
    agreement: float | None = None
    """The cosine between the sum of its updates and the model's whole movement, to about 0.06."""
    trust: float | None = None
    """Its vote under a rule such as `trust`, from 0 to 1. A low one is no accusation."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """What it reported with this reply, unchanged: up to 50 keys, and 1,000 values or letters."""
    evaluation: dict[str, Any] = field(default_factory=dict)
    """What it reported when it evaluated the model that it was sent, with the same limits."""
    fedavg_share: float | None = None
    """The share that FedAvg would give it, by the sites' declared sizes or by your `weights=`."""


@dataclass(frozen=True)
class ShadowRecord:
    """What the rule would have done in a round in which FedAvg trained.

    Examples:
        >>> shadow = ShadowRecord(turned_down=("Pisa",), distance=0.4)  # as in record.shadow
        >>> "Pisa" in shadow.turned_down
        True
    """

    turned_down: tuple[str, ...] = ()
    """The sites that would have had under a quarter of the share that their weight gives them."""
    distance: float | None = None
    """The distance between the rule's model and FedAvg's, in lengths of FedAvg's step."""
    kept: str | None = None
    """Why the rule would have skipped the round."""


@dataclass(frozen=True)
class RoundRecord:
    """One round of training, as handed to `on_round`.

    `nodes` goes by the sites' names. The other fields go by Flower's ids, as strings.

    Examples:
        >>> from fedro_flwr.strategies.message import Trust
        >>> def on_round(record: RoundRecord) -> None:
        ...     for site, problem in record.alerts.items():
        ...         print(f"round {record.round}, {site}: {problem}")
        >>> strategy = Trust(on_round=on_round)
    """

    round: int
    """The round's number, counted from 1."""
    used: tuple[str, ...]
    """The nodes whose replies went to the rule. Empty if the round was skipped."""
    rejected: dict[str, str]
    """The nodes whose replies were malformed, each with the reason."""
    missing: int
    """How many of the sampled nodes failed or timed out."""
    fhat: int | None
    """The f̂ applied. None if the round was skipped, or the rule goes by no number."""
    degraded: bool
    """Whether f̂ was lowered because faulty nodes had used up part of it."""
    kept: str | None
    """Why the round was skipped, so that the model was kept. None if it was updated."""
    shares: dict[str, float]
    """Each used node's weight in the result, or the fraction of its coordinates that survived
    trimming. Empty for a rule of your own that returns none."""
    nodes: dict[str, NodeRecord] = field(default_factory=dict, compare=False)
    """Each site that was sampled or is banned, and each named one that is disconnected."""
    time: float | None = field(default=None, compare=False)
    """When the round ended, in seconds since 1970."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The numbers that a rule of your own has returned in its `RuleResult`."""
    alerts: dict[str, str] = field(default_factory=dict)
    """For each site that seems broken now, by its name, what is wrong with it."""
    shadow: ShadowRecord | None = None
    """The rule's verdict, with `shadow=True`. Its shares, votes and `fhat` then had no effect."""
    overruled: tuple[str, ...] = ()
    """The arrays that only a minority of the sites trained, and that the rule left as they were."""
    undone: str | None = None
    """Why the round before was undone, so that this one began from the same model. Else None."""


def skipped(record: RoundRecord, why: str) -> RoundRecord:
    """The record of a round whose result is not taken after all."""
    return replace(record, used=(), fhat=None, degraded=False, kept=why, shares={})


def counts(record: RoundRecord) -> dict[str, Any]:
    """The record as Flower's metrics, which may hold only numbers."""
    values = {
        "used": len(record.used),
        "rejected": len(record.rejected),
        "missing": record.missing,
        "fhat": record.fhat,
        "degraded": record.degraded,
        "kept": record.kept is not None,
        "undone": record.undone and True,
        "alerts": len(record.alerts),
    }
    return {PREFIX + key: int(value) for key, value in values.items() if value is not None}
