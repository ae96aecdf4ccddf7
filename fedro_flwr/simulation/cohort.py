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
from fedro_flwr.clients.rounds import ATTACKERS_KEY, CLIENTS_KEY, F_KEY
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import set_arrays
from fedro_flwr.server.check import Losses
from fedro_flwr.settings import Settings
from fedro_flwr.settings.experiment import UNUSUAL
from fedro_flwr.simulation.classes import ClientAttack
from fedro_flwr.simulation.engine import Engine, Order
from fedro_flwr.simulation.poison import poisoned_shards
from fedro_flwr.simulation.server import Server
from fedro_flwr.simulation.state import SimulationState, attackers_memory, remember_attacker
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
    memories: dict[str, Tree]  # The states of the client classes after the round.
    sizes: dict[int, int]  # What clients declare in place of their true number of examples.
    metrics: dict[str, float]  # The means of the numbers that the honest clients report.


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
        if (count := s.sample_attackers) is not None:
            honest, byzantine = joined[joined < s.n - s.f], joined[joined >= s.n - s.f]
            joined = np.append(byzantine[:count], honest[: s.per_round - count])
        return sorted(joined[: s.per_round].tolist())

    def answer(self, t: int, sampled: list[int], state: SimulationState) -> Answers:
        """The honest clients train first. The attackers see their replies, and craft their own."""
        s, w = self._settings, state.w
        attack = self._attack if s.attacks_in(t) else None
        attackers = [k for k in sampled if attack and k >= s.n - s.f]
        others = [k for k in sampled[: len(sampled) - len(attackers)] if s.is_available(k, t)]
        honest = [k for k in others if k < s.n - s.f]

        memories = dict(state.memories)
        if isinstance(attack, ClientAttack):
            trained = self._train(t, state, others, [], memories)
            trained |= self._train_in_turn(t, w, attackers, len(others), memories)
        else:
            poisoned = attackers if attack and attack.trains else []
            trained = self._train(t, state, others, poisoned, memories)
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
        means = _means([{"train_loss": trained[k].loss, **trained[k].metrics} for k in honest])
        sizes = {k: each.size for k, each in trained.items() if each.size}
        remembered = state.velocities | moving, _storable(memory), memories
        return Answers(models, seen, means.pop("train_loss", None), *remembered, sizes, means)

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
        self,
        t: int,
        state: SimulationState,
        others: list[int],
        attackers: list[int],
        memories: dict[str, Tree],
    ) -> dict[int, Trained]:
        """Train clients of the honest class, the attackers on poisoned data. Update `memories`."""

        def train(w: Model, orders: list[Order]) -> dict[int, Trained]:
            results = self._engine.train(t, [*w], orders) if orders else []
            return {order.client: each for order, each in zip(orders, results, strict=True)}

        def order(k: int, poisoned: bool, factor: float) -> Order:
            return Order(k, poisoned, state.velocities.get(str(k)), factor, memories.get(str(k)))

        w, orders = state.w, [order(k, False, 1.0) for k in others]
        start: Model = w
        theirs: list[Order] = []
        if attackers and self._attack:
            start = self._attack.starting_point(w, state.attack)
            theirs = [order(k, True, self._attack.step_factor) for k in attackers]
        if start is w:
            trained = train(w, orders + theirs)
        else:
            trained = train(w, orders) | train(start, theirs)
        memories |= {str(k): each.memory for k, each in trained.items() if each.memory}
        return trained

    def _train_in_turn(
        self, t: int, w: Model, attackers: list[int], others: int, memories: dict[str, Tree]
    ) -> dict[int, Trained]:
        """Train the attackers of a class one by one, so that each can hand `shared` to the next."""
        count, trained = len(attackers), {}
        config = {F_KEY: self._settings.f, ATTACKERS_KEY: count, CLIENTS_KEY: count + others}
        for k in attackers:
            order = Order(k, True, memory=attackers_memory(memories, k), config=config)
            (trained[k],) = self._engine.train(t, [*w], [order])
            remember_attacker(memories, k, trained[k].memory)
        return trained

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


def _means(reports: list[dict[str, float | None]]) -> dict[str, float]:
    """Each number's mean over the clients that report it."""
    names = dict.fromkeys(name for report in reports for name in report)
    found = {k: [x for report in reports if (x := report.get(k)) is not None] for k in names}
    return {name: sum(values) / len(values) for name, values in found.items() if values}


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows, spread evenly, since a client's may be sorted by class."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def _storable(state: Tree) -> Tree:
    try:
        return trees.copy(state)
    except TypeError as error:
        raise UsageError(f"the attack's state cannot be stored: {error}") from None
