"""A round's replies, computed once: the honest clients first, then the attackers who saw them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Attack, Batch, Model, View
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
from fedro_flwr.simulation.server_config import weight_of
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.tasks.evaluation import gradient
from fedro_flwr.tasks.partition import strata
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import Trained

_LARGE_BATCH = 1000  # examples, on which attackers take the gradient of the loss
_STAND_IN = 100  # fixed examples that they take for the server's, where it has none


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
        self._task = task
        self._settings, self._engine, self._attack, self._server = settings, engine, attack, server

    def answer(self, t: int, sampled: list[int], state: SimulationState) -> Answers:
        s, w = self._settings, state.w
        attack = self._attack if s.attacks_in(t) else None
        attackers = [k for k in sampled if attack and k >= s.n - s.f]
        others = [k for k in sampled[: len(sampled) - len(attackers)] if s.is_available(k, t)]
        honest = [k for k in others if k < s.n - s.f]

        trained = self._train(t, state, others, attackers if attack and attack.trains else [])
        moving = {str(k): r.velocity for k, r in trained.items() if r.velocity is not None}
        models: dict[int, Model] = {k: result.arrays for k, result in trained.items()}
        models |= {k: self._noised(models[k], k, t) for k in others}
        seen, memory = [models[k] for k in honest], state.attack

        if attack and attackers:
            own = [models.pop(k) for k in attackers] if attack.trains else None
            nodes = [s.node_id(k, t) for k in attackers]
            weights = {str(s.node_id(k, t)): weight_of(s, self._task, k, t) for k in sampled}
            rule = trial_round(self._server, state.server, honest, nodes, weights)
            rng, slope = generator(s.seed, "attack", t), partial(self._gradient, t, w)
            view = View(t, w, seen, attackers, rng, s.seed, own, rule, slope, s.estimate, honest)
            view = replace(
                view, gradient_at=lambda x: self._gradient(t, unflatten(x, w), "training")
            )
            crafted, memory = craft_with_noise(
                attack, view, _storable(memory), s.attack_noise, generator(s.seed, "noise", t)
            )
            models |= {} if crafted is None else dict(zip(attackers, crafted, strict=True))
        loss = sum(trained[k].loss for k in honest) / len(honest) if honest else None
        return Answers(models, seen, loss, state.velocities | moving, _storable(memory))

    def _noised(self, model: Model, client: int, t: int) -> Model:
        if not (deviation := self._settings.update_noise):
            return model
        values, rng = flatten(model), generator(self._settings.seed, "update noise", t, client)
        return unflatten(values + deviation * rng.standard_normal(len(values), np.float32), model)

    def _train(
        self, t: int, state: SimulationState, others: list[int], attackers: list[int]
    ) -> dict[int, Trained]:
        def train(w: Model, orders: list[Order]) -> dict[int, Trained]:
            results = self._engine.train(t, [*w], orders) if orders else []
            return {order.client: each for order, each in zip(orders, results, strict=True)}

        w, velocity = state.w, state.velocities.get
        orders = [Order(k, False, velocity(str(k))) for k in others]
        if not (attackers and self._attack):
            return train(w, orders)
        theirs = [Order(k, True, velocity(str(k)), self._attack.step_factor) for k in attackers]
        if (start := self._attack.starting_point(w, state.attack)) is w:
            return train(w, orders + theirs)
        return train(w, orders) | train(start, theirs)

    def _gradient(self, t: int, w: list[np.ndarray], of: Batch) -> np.ndarray:
        task, rng = self._task, generator(self._settings.seed, "gradient", t)
        if of == "validation" and task.validation:
            return gradient(task, w, task.validation)
        pool = task.shards[0].pool
        rows = np.arange(len(pool)) if isinstance(of, str) else self._rows_of_class(of)
        size = min(len(rows), _LARGE_BATCH)
        if of == "validation":
            rng, size = generator(self._settings.seed, "validation"), min(size, _STAND_IN)
        return gradient(task, w, Shard(pool, rng.choice(rows, size, replace=False)))

    def _rows_of_class(self, number: int) -> np.ndarray:
        if not len(rows := np.flatnonzero(self._strata == number)):
            raise UsageError(f"the attack asks for class {number}, which has no training examples")
        return rows

    @cached_property
    def _strata(self) -> np.ndarray:
        """For regression, the classes are the tenths of the targets."""
        return strata(self._task.shards[0].pool.y.cpu().numpy(), not self._task.classes)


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

    model, config = ServerModel(state.model), replace(config, explain=False, measure=False)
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
