"""The ledger of a deployment's folder, as a DataFrame."""

from collections import deque
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from fedro_flwr.errors import UsageError
from fedro_flwr.server.record import NodeRecord, ShadowRecord
from fedro_flwr.store.history import saved_rounds
from fedro_flwr.store.ledger import LEDGER, read_ledger

# A record is one site in one round. Beyond this many records, the earliest rounds are left out.
MOST_RECORDS = 1_000_000


class _Line(BaseModel):
    round: Annotated[int, Field(ge=0, lt=2**53)]
    time: Annotated[float, Field(ge=0, lt=1e11)]


class Entry(_Line):
    kind: Literal["train", "evaluate"]
    kept: str | None
    nodes: list[NodeRecord]
    alerts: dict[str, str] | None = None  # Ledgers before format 3 recorded no alerts.
    shadow: ShadowRecord | None = None
    # Why a round was undone: the same round if this is an evaluation, and otherwise the one before.
    undone: str | None = None


class _Act(_Line):
    """What an operator did. Older rollbacks name no user, and nor does an edit of a file."""

    user: str | None = None
    why: str | None = None


class Change(_Act):
    kind: Literal["ban", "readmit", "vouch", "unvouch"]
    site: str


class Rollback(_Act):
    kind: Literal["rollback"]
    last: int  # The last round that was played before the rollback.
    # The last round that it undid. A second rollback before any training takes over the first's.
    through: int = 0
    alerted: list[str] = []  # The sites that had alerts in the rounds that were undone.


_LINE = TypeAdapter[Entry | Rollback | Change](
    Annotated[Entry | Rollback | Change, Field(discriminator="kind")]
)


@dataclass(frozen=True)
class History:
    rounds: list[Entry]  # The rounds of training.
    # A row for each site in each round. `size` is the update's norm over the round's median norm.
    training: pd.DataFrame
    evaluation: pd.DataFrame
    undone: dict[int, str]  # The reason for each round that was undone.
    acts: list[Rollback | Change]  # The audit trail, in the ledger's order.
    saved: list[int]  # The rounds that the folder can go back to.
    problems: list[str]

    @property
    def rollbacks(self) -> list[Rollback]:
        """The rollbacks whose rounds have stayed undone."""
        return [x for x in self.acts if isinstance(x, Rollback) and x.through > x.round]

    def stretches(self, most: int) -> range:
        """The first round of each of at most so many equal stretches of the rounds."""
        first, stop = self.rounds[0].round, self.rounds[-1].round + 1
        return range(first, stop, ceil((stop - first) / most))


def stretch_of(rounds: pd.Series, stretches: range) -> pd.Series:
    """The first round of the stretch that each round is in."""
    return rounds - (rounds - stretches.start) % stretches.step


def read_history(folder: Path) -> History:
    problems: list[str] = []
    entries, records, shortened = deque[Entry](), 0, False
    acts: dict[object, Rollback | Change] = {}
    pending: Rollback | None = None  # The last rollback, until training goes on.
    for number, content in read_ledger(folder):
        try:
            entry = _LINE.validate_python(content)
        except ValidationError:
            problems.append(f"line {number} of {folder / LEDGER} is damaged, and left out")
            continue
        if isinstance(entry, Change):
            acts[entry.time, entry.kind, entry.site] = entry
            continue
        if isinstance(entry, Rollback):
            if acts.setdefault(entry.time, entry) is entry:  # A restart may repeat a rollback.
                entry.through = entry.last
                if pending:
                    entry.through, pending.through = pending.through, 0
                undone = (x.alerts or () for x in entries if entry.round < x.round <= entry.through)
                entry.alerted, pending = sorted(set[str]().union(*undone)), entry
            continue
        if entry.kind == "train":
            pending = None
            # A restart or a rollback replaces the entries from this round on.
            while entries and entries[-1].round >= entry.round:
                records -= len(entries.pop().nodes)
        elif pending:
            continue  # The model of a rollback has been evaluated before.
        entries.append(entry)
        records += len(entry.nodes)
        while records > MOST_RECORDS:
            records, shortened = records - len(entries.popleft().nodes), True

    while pending and entries and entries[-1].round > pending.round:
        entries.pop()
    rounds = [entry for entry in entries if entry.kind == "train"]
    if not any(entry.nodes for entry in rounds):
        cause = f": {problems[0]}" if problems else " yet"
        raise UsageError(f"the ledger of {folder} has no round of training{cause}")
    if shortened:
        problems.append(f"rounds before {rounds[0].round:,} are left out: the ledger is too long")
    training = _frame(rounds)
    training["norm"] = training.norm.clip(upper=1e100)  # This keeps the ratios finite.
    # A rule that trims records the fractions that survived, and those add up to more than 1.
    training["share"] /= training.groupby("round").share.transform("sum").clip(lower=1)
    norms = training.groupby("round").norm
    typical = norms.transform("median").where(norms.transform("count") >= 3)
    evaluation = _frame([entry for entry in entries if entry.kind == "evaluate"])
    training = training.assign(size=training.norm / typical)
    refused = {x.round - (x.kind == "train"): x.undone for x in entries if x.undone}
    saved = saved_rounds(folder)
    return History(rounds, training, evaluation, refused, [*acts.values()], saved, problems)


def _frame(entries: list[Entry]) -> pd.DataFrame:
    numbers = ["norm", "agreement", "trust", "share", "fedavg_share"]
    columns = ["name", "status", "metrics", *numbers]
    rows = [
        (
            entry.round,
            node.name in (entry.alerts or ()),
            *(getattr(node, column) for column in columns),
        )
        for entry in entries
        for node in entry.nodes
    ]
    frame = pd.DataFrame(rows, columns=["round", "alert", *columns], dtype=object)
    return frame.astype({"round": int, "alert": bool} | dict.fromkeys(numbers, float))
