"""What changes from round to round, to and from a checkpoint's tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.server.state import State


@dataclass
class SimulationState:
    server: State
    velocities: dict[str, np.ndarray] = field(default_factory=dict)  # Each client's momentum.
    attack: Tree = None
    random_iterate: list[np.ndarray] = field(default_factory=list)  # The model for output=random.
    optimiser: Tree = None  # The memory of the server's optimiser, as of the last checkpoint.
    # For each client, the sum of its shares, and the sum that equal shares would give.
    shares: np.ndarray | None = None
    memories: dict[str, Tree] = field(default_factory=dict)  # The states of the client classes.
    # The sums of `defence.verdicts`, or None in a run that began without them.
    verdicts: np.ndarray | None = None

    @property
    def w(self) -> list[np.ndarray]:
        """Read-only views of the server's model, so that no attack can change it in place."""
        return [np.broadcast_to(array, array.shape) for array in self.server.model.values()]

    def count_shares(self, shares: Mapping[str, float], n: int) -> None:
        if total := sum(shares.values()):
            self.shares = np.zeros((n, 2)) if self.shares is None else self.shares.copy()
            clients = [int(node) % n for node in shares]
            self.shares[clients] += [[share / total, 1 / len(shares)] for share in shares.values()]

    def influence(self) -> list[float | None]:
        """Each client's share of the results that it took part in. An equal share is 1."""
        sums = [] if self.shares is None else self.shares.tolist()
        return [round(own / equal, 4) if equal else None for own, equal in sums]

    def to_tree(self) -> Tree:
        return vars(self) | {"server": self.server.to_tree()}

    @staticmethod
    def from_tree(tree: Tree) -> "SimulationState":
        return SimulationState(**tree | {"server": State.from_tree(tree["server"])})


def attackers_memory(memories: Mapping[str, Tree], client: int) -> Tree:
    """An attacker's own state, which is apart from the one of its honest rounds, and `shared`."""
    return {"state": memories.get(f"attacker {client}"), "shared": memories.get("shared")}


def remember_attacker(memories: dict[str, Tree], client: int, memory: Tree) -> None:
    memories |= {f"attacker {client}": memory["state"], "shared": memory["shared"]}
