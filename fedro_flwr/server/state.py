"""All that a server remembers from one round to the next."""

from dataclasses import dataclass, field

from fedro_flwr._util.trees import Tree
from fedro_flwr.server.ledger import Ledger
from fedro_flwr.server.model import Arrays


@dataclass(frozen=True)
class State:
    """Each field is a tree, so `trees.save(vars(state))` stores all of it."""

    model: Arrays  # w. Empty until the server has one
    round: int = 0  # the last that is done
    rule: list[Tree] | None = None  # the state of each step, and then the rule's
    apart: dict[str, list[Tree] | None] = field(default_factory=dict)  # the same, by array
    ledger: Ledger | None = None
