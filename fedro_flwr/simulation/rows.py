"""What rounds.csv says of the server's side of a round."""

from statistics import fmean

from fedro_flwr.server.record import RoundRecord
from fedro_flwr.settings import Settings
from fedro_flwr.store.layout import OWN_NUMBER, Row

COLUMNS = (
    *("train_loss", "lr", "sampled", "byzantine", "used", "rejected", "missing", "fhat", "kept"),
    *("byzantine_share", "error_ratio", "spread"),
)
"""The columns of every run. A rule's votes and numbers get theirs when they first appear."""


def describe_round(s: Settings, record: RoundRecord, sampled: list[int]) -> Row:
    def is_byzantine(node: str | int) -> bool:
        return int(node) % s.n >= s.n - s.f

    total = sum(record.shares.values())
    theirs = sum(share for node, share in record.shares.items() if is_byzantine(node))
    row: Row = {
        "sampled": len(sampled),
        "byzantine": sum(map(is_byzantine, sampled)),
        "used": len(record.used),
        "rejected": len(record.rejected),
        "missing": record.missing,
        "fhat": record.fhat,
        "kept": int(record.kept is not None),
        "byzantine_share": float(theirs / total) if total else None,
    }
    votes = {name: node.trust for name, node in record.nodes.items() if node.trust is not None}
    if honest := [vote for name, vote in votes.items() if not is_byzantine(name)]:
        row |= {"honest_vote": fmean(honest), "least_honest_vote": min(honest)}
    if votes:
        byzantine = [vote for name, vote in votes.items() if is_byzantine(name)]
        row["byzantine_vote"] = fmean(byzantine) if byzantine else None
    if s.execution.alerts:
        theirs = sum(map(is_byzantine, record.alerts))
        row |= {"byzantine_alerts": theirs, "honest_alerts": len(record.alerts) - theirs}
    if s.attack.custom and s.attacks_in(record.round) and row["byzantine"]:
        heard = (name for name, node in record.nodes.items() if node.status == "used")
        row["attackers_heard"] = sum(map(is_byzantine, heard))
    return row | {OWN_NUMBER + name: value for name, value in record.numbers.items()}
