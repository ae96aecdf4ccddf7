"""The ledger of a deployment's folder, as a DataFrame."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from fedro_flwr.errors import UsageError
from fedro_flwr.server.record import NodeRecord
from fedro_flwr.store.deployment import LEDGER, read_ledger

MOST_RECORDS = 1_000_000  # of one site in one round. Past them, the earliest rounds are left out


class Entry(BaseModel):
    """One line of the ledger."""

    kind: Literal["train", "evaluate"]
    round: Annotated[int, Field(ge=0, lt=2**53)]
    time: Annotated[float, Field(ge=0, lt=1e11)]
    kept: str | None
    nodes: list[NodeRecord]


@dataclass(frozen=True)
class History:
    rounds: list[Entry]  # of training
    training: pd.DataFrame  # a row for each site in each round. `size` is its norm over the median
    evaluation: pd.DataFrame
    problems: list[str]


def read_history(folder: Path) -> History:
    problems: list[str] = []
    entries, records, shortened = deque[Entry](), 0, False
    for number, content in read_ledger(folder):
        try:
            entry = Entry.model_validate(content)
        except ValidationError:
            problems.append(f"line {number} of {folder / LEDGER} is damaged, and left out")
            continue
        while entry.kind == "train" and entries and entries[-1].round >= entry.round:
            records -= len(entries.pop().nodes)  # a restart has played these again
        entries.append(entry)
        records += len(entry.nodes)
        while records > MOST_RECORDS:
            records, shortened = records - len(entries.popleft().nodes), True

    rounds = [entry for entry in entries if entry.kind == "train"]
    if not any(entry.nodes for entry in rounds):
        cause = f": {problems[0]}" if problems else " yet"
        raise UsageError(f"the ledger of {folder} has no round of training{cause}")
    if shortened:
        problems.append(f"rounds before {rounds[0].round:,} are left out: the ledger is too long")
    training = _frame(rounds)
    training["norm"] = training.norm.clip(upper=1e100)  # so that ratios stay finite
    norms = training.groupby("round").norm
    typical = norms.transform("median").where(norms.transform("count") >= 3)
    evaluation = _frame([entry for entry in entries if entry.kind == "evaluate"])
    return History(rounds, training.assign(size=training.norm / typical), evaluation, problems)


def _frame(entries: list[Entry]) -> pd.DataFrame:
    numbers = ["norm", "agreement", "trust"]
    columns = ["name", "status", "reason", *numbers]
    rows = [
        (entry.round, *(getattr(node, column) for column in columns))
        for entry in entries
        for node in entry.nodes
    ]
    frame = pd.DataFrame(rows, columns=["round", *columns], dtype=object)
    return frame.astype({"round": int} | dict.fromkeys(numbers, float))
