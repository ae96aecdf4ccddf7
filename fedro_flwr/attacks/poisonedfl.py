import math
from typing import TypedDict

import numpy as np

from fedro_flwr._util.options import Positive
from fedro_flwr.attacks._spread import norms, unit

_CHECK_EVERY, _BACK_OFF, _LEAST_SCALE = 50, 0.7, 0.5
_PERCENTILE_99 = 2.326  # The 99th percentile of the standard normal distribution.


class PoisonedFLState(TypedDict):
    signs: np.ndarray
    scale: float
    rounds: int
    w: np.ndarray  # The server's model in the last round.
    sent: np.ndarray
    w_when_checked: np.ndarray


def poisonedfl(
    honest: np.ndarray,
    *,
    w: np.ndarray,
    rng: np.random.Generator,
    state: PoisonedFLState | None,
    scale: Positive = 8.0,
) -> tuple[np.ndarray, PoisonedFLState]:
    """The same random signs in every round, `scale` times as long as the model's last move, and
    less if the model does not follow (Xie et al., 2025). It sees nothing but the server's models.
    """
    if state is None:
        signs, sent = rng.choice([-1, 1], len(w)).astype(np.int8), np.zeros_like(w)
        return sent, PoisonedFLState(
            signs=signs, scale=scale, rounds=0, w=w, sent=sent, w_when_checked=w
        )

    state = state.copy()
    state["rounds"] += 1
    if state["rounds"] % _CHECK_EVERY == 0:
        moved = np.where(w == state["w_when_checked"], w, w - state["w_when_checked"])
        by_chance = (len(w) + _PERCENTILE_99 * math.sqrt(len(w))) / 2
        follows = (np.sign(moved) == state["signs"]).sum() >= by_chance
        if not follows and _BACK_OFF * state["scale"] >= _LEAST_SCALE:
            state["scale"] *= _BACK_OFF
        state["w_when_checked"] = w

    move = (w - state["w"]).astype(float)
    others = np.abs(move - norms(move) * unit(state["sent"].astype(float)))
    sent = (state["scale"] * norms(move) * unit(others) * state["signs"]).astype(honest.dtype)
    state["w"], state["sent"] = w, sent
    return sent, state
