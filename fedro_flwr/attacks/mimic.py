from dataclasses import replace

import numpy as np

from fedro_flwr._util.flat import flatten
from fedro_flwr._util.options import Flag, Index
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks._spread import centred, inner
from fedro_flwr.attacks.contract import Model, View
from fedro_flwr.attacks.function import FunctionAttack


def mimic(honest: np.ndarray, *, client: Index | None = None, anew: Flag = False) -> np.ndarray:
    """A copy of one honest update, so that its data counts too much (Karimireddy et al., 2022).

    The copied update is row `client`, modulo the number of rows, or by default the row farthest
    out along the main axis of variance. A run keeps its first choice, unless `anew` is set.
    """
    return honest[_chosen_row(honest, client)].copy()


class Mimic(FunctionAttack):
    """The state is the copied client. In a round without that client, another one stands in."""

    def craft(self, view: View, state: Tree) -> tuple[list[Model] | None, Tree]:
        if self.option("anew") or not view.honest:
            return super().craft(view, None)
        senders = [*(view.senders or range(len(view.honest)))]
        if state in senders:
            row = senders.index(state)
        else:
            row = _chosen_row(np.array([*map(flatten, view.honest)]), self.option("client"))
        sent, _ = super().craft(replace(view, honest=[view.honest[row]]), None)
        return sent, senders[row] if state is None else state


@np.errstate(all="ignore")
def _chosen_row(honest: np.ndarray, client: int | None) -> int:
    if client is not None:
        return client % len(honest)
    _, offsets = centred(honest)
    products = inner(offsets, offsets)
    along = np.linalg.eigh(products)[1][:, -1] if np.isfinite(products).all() else 0
    return int(np.argmax(np.abs(along)))
