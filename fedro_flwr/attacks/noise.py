"""Noise on top of any attack, so that no attacker is a copy of another."""

from dataclasses import replace

import numpy as np

from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks._spread import centred, deviation
from fedro_flwr.attacks.contract import Attack, Model, View


@np.errstate(all="ignore")
def craft_with_noise(
    attack: Attack, view: View, state: Tree, deviations: float, rng: np.random.Generator
) -> tuple[list[Model] | None, Tree]:
    """An attack that searches against the rule sees the very noise that will be sent."""
    if not deviations or not view.honest:
        return attack.craft(view, state)
    honest = np.array([*map(flatten, view.honest)])
    scale = (deviations * deviation(centred(honest)[1])).astype(honest.dtype)
    noise = scale * rng.standard_normal((len(view.members), len(scale)), np.float32)

    def noisy_rule(updates: np.ndarray) -> np.ndarray:
        assert view.rule is not None
        updates = np.array(updates)
        theirs = updates[max(len(honest), len(updates) - len(noise)) :]
        theirs += noise[: len(theirs)]
        return view.rule(updates)

    models, state = attack.craft(replace(view, rule=view.rule and noisy_rule), state)
    if models is None:
        return None, state
    return [unflatten(flatten(x) + own, x) for x, own in zip(models, noise, strict=True)], state
