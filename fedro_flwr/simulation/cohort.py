"""A round's replies, computed once: the honest clients first, then the attackers who saw them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Attack, Model, View
from fedro_flwr.attacks.noise import craft_with_noise
from fedro_flwr.errors import UsageError
from fedro_flwr.server.aggregation import Aggregation
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import ServerModel
from fedro_flwr.server.replies import Replies, Reply
from fedro_flwr.server.round import step
from fedro_flwr.server.state import State
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import Engine, Order
from fedro_flwr.simulation.server_config import weights_of
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.tasks.evaluation import gradient
from fedro_flwr.tasks.examples import Shard
from fedro_flwr.tasks.task import Task

_LARGE_BATCH = 1000  # examples, on which attackers take the gradient of the loss


class Answers(NamedTuple):
    models: dict[int, Model]  # by client; the silent are absent
    honest: list[Model]
    train_loss: float | None  # the honest clients' mean
    velocities: dict[str, np.ndarray]  # these two are the state after this round
    attack: Tree


class Cohort:
    """Clients 0 to n - f - 1 are honest. The others are too, until the attack starts."""

    def __init__(
        self, settings: Settings, task: Task, engine: Engine, attack: Attack | None, server: Config
    ) -> None:
        self._task, self._weights = task, weights_of(settings, task)
        self._settings, self._engine, self._attack, self._server = settings, engine, attack, server

    def answer(self, t: int, sampled: list[int], state: SimulationState) -> Answers:
        s, w = self._settings, state.w
        attack = self._attack if s.attacks_in(t) else None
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
            nodes = [s.node_id(k, t) for k in attackers]
            weights = {str(s.node_id(k, t)): self._weights[k] for k in sampled}
            rule = trial_round(self._server, state.server, honest, nodes, weights)
            rng, slope = generator(s.seed, "attack", t), partial(self._gradient, t, w)
            view = View(t, w, seen, attackers, rng, s.seed, own, rule, slope)
            crafted, memory = craft_with_noise(
                attack, view, _storable(memory), s.attack_noise, generator(s.seed, "noise", t)
            )
            models |= {} if crafted is None else dict(zip(attackers, crafted, strict=True))
        loss = sum(trained[k].loss for k in honest) / len(honest) if honest else None
        return Answers(models, seen, loss, state.velocities | moving, _storable(memory))

    def _gradient(self, t: int, w: list[np.ndarray], of_validation: bool) -> np.ndarray:
        pool, rng = self._task.shards[0].pool, generator(self._settings.seed, "gradient", t)
        batch = Shard(pool, rng.choice(len(pool), min(len(pool), _LARGE_BATCH), replace=False))
        return gradient(self._task, w, (of_validation and self._task.validation) or batch)


def trial_round(
    config: Config,
    state: State,
    honest: Sequence[int],
    attackers: Sequence[int],
    weights: Mapping[str, float] | None = None,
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
        masses = [(weights or {}).get(node, 1.0) for node in ids]
        replies = [Reply(k, x, weight=m) for k, x, m in zip(ids, sent, masses, strict=True)]
        after, record = step(config, state, Replies(replies))
        if record.kept is None:
            return flatten(list(after.model.values())) - w

        aggregation = Aggregation.of(config, state, config.fhat or 0, ids, masses, sent)
        loss = aggregation.loss(model, model.arrays, model.medians(sent))
        try:
            return aggregation.apply(config.rule, model, {}, loss, state.rule)[0].model - w
        except NoSafeResult:
            return np.full_like(w, np.nan)

    return rule


def _storable(state: Tree) -> Tree:
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the attack's state cannot be stored: {error}") from None
