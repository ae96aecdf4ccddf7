"""What changes from round to round, to and from a checkpoint's tree."""

from dataclasses import dataclass, field

import numpy as np

from fedro_flwr.server.state import State
from fedro_flwr.trees import Tree


@dataclass
class SimulationState:
    server: State
    velocities: dict[str, np.ndarray] = field(default_factory=dict)  # by client
    attack: Tree = None
    random_iterate: list[np.ndarray] = field(default_factory=list)  # for output=random

    @property
    def w(self) -> list[np.ndarray]:
        return list(self.server.model.values())

    def to_tree(self) -> Tree:
        return vars(self) | {"server": vars(self.server)}

    @staticmethod
    def from_tree(tree: Tree) -> "SimulationState":
        return SimulationState(**tree | {"server": State(**tree["server"])})
