"""What changes from round to round, to and from a checkpoint."""

from dataclasses import dataclass, field

import numpy as np

from fedro_flwr.store.checkpoint import Checkpoint
from fedro_flwr.store.layout import Row


@dataclass
class State:
    w: list[np.ndarray]
    rows: list[Row] = field(default_factory=list)
    velocities: dict[int, np.ndarray] = field(default_factory=dict)
    rule_state: np.ndarray | None = None
    random_iterate: list[np.ndarray] = field(default_factory=list)
    seconds: float = 0.0

    def checkpoint(self) -> Checkpoint:
        groups = {
            "w": dict(enumerate(self.w)),
            "velocity": self.velocities,
            "rule": {} if self.rule_state is None else {0: self.rule_state},
            "iterate": dict(enumerate(self.random_iterate)),
        }
        arrays = {f"{name}/{k}": a for name, group in groups.items() for k, a in group.items()}
        return Checkpoint(self.rows, arrays, self.seconds)

    @staticmethod
    def restore(checkpoint: Checkpoint) -> "State":
        def group(name: str) -> dict[int, np.ndarray]:
            keys = (key.split("/") for key in checkpoint.arrays)
            members = sorted(int(k) for prefix, k in keys if prefix == name)
            return {k: checkpoint.arrays[f"{name}/{k}"] for k in members}

        w, iterate = list(group("w").values()), list(group("iterate").values())
        rule_state = group("rule").get(0)
        return State(w, checkpoint.rows, group("velocity"), rule_state, iterate, checkpoint.seconds)
