import numpy as np

from fedro_flwr._util.flat import unflatten
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks._faults import Fault
from fedro_flwr.attacks.contract import Model


def stale(
    honest: np.ndarray, *, own: np.ndarray, w: np.ndarray, state: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """What a site sends that trains for ever from the model it had when the fault began."""
    return own, w if state is None else state


class Stale(Fault):
    def starting_point(self, w: Model, state: Tree) -> Model:
        return w if state is None else unflatten(state, w)
