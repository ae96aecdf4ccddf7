"""A simulation's clients: who takes part in a round, what they send, and the losses they report."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from fedro_flwr._util import trees
from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr._util.trees import Tree
from fedro_flwr.attacks.contract import Attack, Batch, Model, View
from fedro_flwr.attacks.noise import craft_with_noise
from fedro_flwr.attacks.registry import FAULTS
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import set_arrays
from fedro_flwr.server.check import Losses
from fedro_flwr.settings import Settings
from fedro_flwr.settings.experiment import UNUSUAL
from fedro_flwr.simulation.engine import Engine, Order
from fedro_flwr.simulation.poison import poisoned_shards
from fedro_flwr.simulation.server import Server
from fedro_flwr.simulation.state import SimulationState
from fedro_flwr.tasks.evaluation import gradient
from fedro_flwr.tasks.partition import strata
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import Trained
from fedro_flwr.training.prediction import predict

_LARGE_BATCH = 1000  # The examples on which attackers take the gradient of the loss.
_STAND_IN = 100  # The fixed examples that attackers take for the server's, where it has none.


class Answers(NamedTuple):
    models: dict[int, Model]  # Each client's reply. A silent client has none.
    honest: list[Model]
    train_loss: float | None  # The mean loss of the honest clients.
    velocities: dict[str, np.ndarray]  # The clients' momenta after the round.
    attack: Tree  # The attack's state after the round.


class Cohort:
    """Clients 0 to n - f - 1 are honest. The others are too, until the attack starts."""

    def __init__(
        self, settings: Settings, task: Task, engine: Engine, attack: Attack | None, server: Server
    ) -> None:
        self._settings, self._task, self._engine = settings, task, engine
        self._attack, self._server = attack, server

    def sample(self, t: int) -> list[int]:
        s = self._settings
        order = generator(s.seed, "sample", t).permutation(s.n)
        joined = order[(order != UNUSUAL) | (t >= s.joins)]
        return sorted(joined[: s.per_round].tolist())

    def answer(self, t: int, sampled: list[int], state: SimulationState) -> Answers:
        """The honest clients train first. The attackers see their replies, and craft their own."""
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
            rule = self._server.trial(state.server, honest, attackers)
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

    def losses(self, t: int, sampled: list[int], w: Model) -> Losses:
        """What the clients report of w, each on the same few of its examples in every round.

        A broken site reports the truth about its spoilt data. An attacker reports nothing.
        """
        s, found = self._settings, dict[int, float]()
        if s.evaluate:
            replying = [k for k in sampled if s.is_available(k, t)]
            bad = [k for k in replying if k >= s.n - s.f and s.attacks_in(t)]
            set_arrays(self._task.model, w, self._task.travelling)
            found |= self._measured({k: self._task.shards[k] for k in replying if k not in bad})
            found |= self._measured({k: self._spoilt[k] for k in bad if k in self._spoilt})
        by_name = {str(s.node_id(k, t)): loss for k, loss in found.items()}
        return Losses(dict(sorted(by_name.items())), len(sampled))

    def _measured(self, shards: dict[int, Shard]) -> dict[int, float]:
        """The losses on shards of one pool, from one pass of the model."""
        if not shards:
            return {}
        rows = [_evenly(shard.indices, self._settings.evaluate) for shard in shards.values()]
        examples = Shard(next(iter(shards.values())).pool, np.concatenate(rows)).examples()
        sizes = [*map(len, rows)]
        outputs, y = predict(self._task.model, examples).split(sizes), examples.y.split(sizes)
        losses = torch.stack([*map(self._task.loss, outputs, y)]).tolist()
        return dict(zip(shards, losses, strict=True))

    @cached_property
    def _spoilt(self) -> dict[int, Shard]:
        """The data of the sites that are broken, and mean no harm."""
        s, attack = self._settings, self._attack
        if attack and attack.trains and s.attack.name in FAULTS:
            return poisoned_shards(self._task, attack, range(s.n - s.f, s.n))
        return {}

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


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows, spread evenly, since a client's may be sorted by class."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def _storable(state: Tree) -> Tree:
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the attack's state cannot be stored: {error}") from None
