"""A round's replies, computed once: the honest clients first, then the attackers who saw them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedro_flwr import trees
from fedro_flwr.attacks.contract import Attack, Model, View
from fedro_flwr.draws import generator
from fedro_flwr.errors import UsageError
from fedro_flwr.flat import flatten, unflatten
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import ServerModel
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from fedro_flwr.server.update import Voters
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import Engine, Order
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.trees import Tree


class Answers(NamedTuple):
    models: dict[int, Model]  # by client; the silent are absent
    honest: list[Model]
    train_loss: float | None  # the honest clients' mean
    velocities: dict[str, np.ndarray]  # these two are the state after this round
    attack: Tree


class Cohort:
    """Clients 0 to n - f - 1 are honest. The others are too, until the attack starts."""

    def __init__(
        self, settings: Settings, engine: Engine, attack: Attack | None, server: Config
    ) -> None:
        self._settings, self._engine, self._attack, self._server = settings, engine, attack, server

    def answer(self, t: int, sampled: list[int], state: SimulationState) -> Answers:
        s, w = self._settings, state.w
        attack = self._attack if t >= s.attack_start else None
        honest = [k for k in sampled if k < s.n - s.f]
        attackers = sampled[len(honest) :] if attack else []
        training = honest if attack and not attack.trains else sampled

        orders = [Order(k, k in attackers, state.velocities.get(str(k))) for k in training]
        trained = dict(zip(training, self._engine.train(t, w, orders), strict=True))
        moving = {str(k): r.velocity for k, r in trained.items() if r.velocity is not None}
        models: dict[int, Model] = {k: result.arrays for k, result in trained.items()}
        seen, memory = [models[k] for k in honest], state.attack

        if attack and attackers:
            own = [models.pop(k) for k in attackers] if attack.trains else None
            rule = trial_round(self._server, state.server, honest, attackers)
            view = View(t, w, seen, attackers, generator(s.seed, "attack", t), s.seed, own, rule)
            crafted, memory = attack.craft(view, _storable(memory))
            models |= {} if crafted is None else dict(zip(attackers, crafted, strict=True))
        loss = sum(trained[k].loss for k in honest) / len(honest) if honest else None
        return Answers(models, seen, loss, state.velocities | moving, _storable(memory))


def trial_round(
    config: Config, state: State, honest: Sequence[int], attackers: Sequence[int]
) -> Callable[[np.ndarray], np.ndarray]:
    """What the server would make of some updates. It is the real round, and leaves no trace.

    Where that round would keep the model, as with too few updates, it is the rule's own result.
    """

    model, config = ServerModel(state.model), replace(config, explain=False)
    arrays = list(state.model.values())
    w = flatten(arrays)

    def rule(updates: np.ndarray) -> np.ndarray:
        # The honest rows come first. If there are more rows than clients, the rest are new.
        others = max(len(honest), len(updates) - len(attackers))
        nodes = [*[*honest, *(f"extra-{k}" for k in range(others))][:others], *attackers]
        ids = [*map(str, nodes[: len(updates)])]
        sent = [dict(zip(state.model, unflatten(w + u, arrays), strict=True)) for u in updates]
        after, record = step(config, state, Replies([*map(Reply, ids, sent)]))
        if record.kept is None:
            return flatten(list(after.model.values())) - w

        voters = Voters(config, state.round + 1, config.fhat or 0, ids, [1.0] * len(ids), sent)
        loss = voters.loss(model, model.arrays, model.medians(sent))
        try:
            return voters.apply(config.rule, model, {}, loss, state.rule)[0].model - w
        except NoSafeResult:
            return np.full_like(w, np.nan)

    return rule


def _storable(state: Tree) -> Tree:
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the attack's state cannot be stored: {error}") from None
