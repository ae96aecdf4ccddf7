"""Where a round's local training happens."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from fedro_flwr._util.trees import Tree
from fedro_flwr._util.words import show
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import get_arrays, tensors_of
from fedro_flwr.settings import Settings
from fedro_flwr.settings.experiment import HONEST, UNUSUAL
from fedro_flwr.simulation.classes import ClientAttack, ClientClass, client_of
from fedro_flwr.simulation.hardware import arithmetic, gpu_memory, resolve_device
from fedro_flwr.simulation.instances import Instance
from fedro_flwr.simulation.parts import attack_of, needs_of
from fedro_flwr.simulation.poison import poisoned_shards
from fedro_flwr.simulation.predictor import with_weights
from fedro_flwr.simulation.stacking import Stacking
from fedro_flwr.simulation.step_size import initial_step, step_at
from fedro_flwr.simulation.threads import ModelThreads
from fedro_flwr.store.reading import Run
from fedro_flwr.tasks.kinds import kind_of
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import LocalSGD, Trained, train
from fedro_flwr.training.stacked import train_stacked

_SHARE_FOR_REPLIES = 1 / 8  # The part of a GPU's memory that a round's replies may take.


class Order(NamedTuple):
    """One client's training. What it remembers travels with it, so any engine can take it."""

    client: int
    poisoned: bool = False
    velocity: np.ndarray | None = None
    step_factor: float = 1.0
    memory: Tree = None  # The state of a client class.
    config: Mapping[str, int] = {}  # What a client class is told beside the round.


class Engine(Protocol):
    path: bool | str | None = None  # The value of `stack` that was chosen for a GPU, if one was.

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know of how the clients train. Training may add more notes."""

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]: ...


class ClientError(RuntimeError):
    """A client that should have trained raised instead."""


@contextmanager
def _blamed(who: str, t: int) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ClientError(f"{who} raised in round {t}: {cause}") from error


def build_task(s: Settings, device: str | None = None) -> Task:
    """Frozen weights never travel, so every process that trains must load those of `start`."""
    task = kind_of(s).build(s, needs_of(s), resolve_device(device or s.execution.device))
    if s.start:
        with_weights(task.model, Run.open(s.start))
    return task


def first_model(s: Settings, task: Task) -> list[np.ndarray]:
    """A new task's arrays that travel, after any pretraining."""
    w = get_arrays(task.model, task.travelling)
    if not s.pretrain:
        return w
    shards = [shard for k, shard in enumerate(task.shards[: s.n - s.f]) if k != UNUSUAL]
    pooled = Shard(shards[0].pool, np.concatenate([shard.indices for shard in shards]))
    with arithmetic(s):
        return train_centrally(replace(s, proximal_mu=0.0), task, w, pooled, s.pretrain, 0)


def train_centrally(
    s: Settings, task: Task, w: list[np.ndarray], shard: Shard, steps: int, t: int
) -> list[np.ndarray]:
    """Take so many steps with the clients' optimiser, in round t or before the first round."""
    s = replace(s, client=HONEST, local_epochs=None, local_steps=steps)
    lr, sgd = step_at(s, t) if t else initial_step(s), local_sgd(s, task)
    if s.has_plain_clients:
        return [*train(task.model, w, shard, sgd, lr, (t, s.n), None, task.travelling).arrays]
    client = Instance(s, task, client_of(s), shard, None, lr=lr, client_id=s.n)
    return [*client.fit(t, w, {}).arrays]


def local_sgd(s: Settings, task: Task) -> LocalSGD:
    mixed = s.precision == "mixed"
    sgd = LocalSGD(
        s.local_steps, s.batch_size, s.weight_decay, s.momentum, task.loss, mixed, s.seed
    )
    return replace(sgd, optimizer=s.optimizer, proximal_mu=s.proximal_mu, epochs=s.local_epochs)


def on_path(s: Settings, path: Any) -> Settings:
    return replace(s, execution=replace(s.execution, stack=path))


def _fits_on_gpu(s: Settings, task: Task) -> bool:
    """Whether a round's replies can stay on the GPU. The server may need as much memory again."""
    device = task.shards[0].pool.y.device
    size = sum(x.nbytes for x in tensors_of(task.model, task.travelling).values())
    return device.type != "cpu" and s.per_round * size <= _SHARE_FOR_REPLIES * gpu_memory(s, device)


class LocalEngine(Engine):
    """Trains in this process: client by client, or stacked where that gives the same faster."""

    def __init__(
        self,
        settings: Settings,
        task: Task | None = None,
        path: bool | str | None = None,
        failures: tuple[str, ...] = (),
    ) -> None:
        """`failures` say why other paths than `path` were passed over."""
        s = self._settings = settings if path is None else on_path(settings, path)
        self.path, self._failures = path, failures
        task = self._task = task or build_task(s)
        self._names = task.travelling
        self._sgd = replace(local_sgd(s, task), resident=_fits_on_gpu(s, task))
        self._poisoned: dict[int, Shard] = {}
        attack = self._attack = attack_of(s) if s.f else None
        if isinstance(attack, ClientAttack):
            self._poisoned = {k: task.shards[k] for k in range(s.n - s.f, s.n)}
        elif attack and attack.trains:
            self._poisoned = poisoned_shards(task, attack, range(s.n - s.f, s.n))

        self._stacking = Stacking(s, task, self._sgd)
        stacks = -(-max(1, s.per_round - s.f) // self._stacking.size)
        on_cpu = self._stacking.possible and task.shards[0].pool.y.device.type == "cpu"
        # A user's transform draws from the global generators, which threads would share.
        threaded = on_cpu and not task.shards[0].pool.transform
        threads = min(torch.get_num_threads(), stacks) if threaded else 1
        self._threads = ModelThreads(task.model, threads) if threads > 1 else None

    @property
    def notes(self) -> tuple[str, ...]:
        why = "; and ".join(self._failures)
        why = f"since {why}" if why else "the fastest path here."
        chosen = f"Training with stack={show(self.path)}, {why}"
        return (chosen,) * (self.path is not None) + self._stacking.notes

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]:
        size, trained, stacks = self._stacking.size, dict[int, Trained](), list[list[Order]]()
        with arithmetic(self._settings):
            for order in filter(self._needs_a_class, orders):
                with _blamed(f"client {order.client}", t):
                    trained[order.client] = self._train_by_class(t, w, order)
            for group in self._alike([order for order in orders if order.client not in trained]):
                shards, lr, keys, velocities = self._arguments(t, group)
                if results := self._stacking.train_compiled(w, shards, lr, keys, velocities):
                    trained |= zip((order.client for order in group), results, strict=True)
                else:
                    stacks += [group[at : at + size] for at in range(0, len(group), size)]

            work = partial(self._train, t, w)
            if self._threads:
                rest = self._threads.map(work, stacks)
            else:
                rest = [work(self._task.model, stack) for stack in stacks]
        trained |= zip((order.client for order in chain(*stacks)), chain(*rest), strict=True)
        return [trained[order.client] for order in orders]

    def _needs_a_class(self, order: Order) -> bool:
        attack = self._attack if order.poisoned else None
        is_special = attack is not None and (isinstance(attack, ClientAttack) or attack.training)
        return bool(is_special) or not self._settings.has_plain_clients

    def _train_by_class(self, t: int, w: list[np.ndarray], order: Order) -> Trained:
        s, k, attack = self._settings, order.client, self._attack if order.poisoned else None
        arguments: dict[str, Any] = {"client_id": k, "lr": step_at(s, t)}
        if s.workloads and s.local_epochs:
            arguments["local_epochs"] = s.local_epochs * s.workloads[k % len(s.workloads)]
        if attack:
            arguments |= {"local_epochs": None} if "local_steps" in attack.training else {}
            arguments |= attack.training
        arguments["lr"] *= order.step_factor
        kind = attack.client if isinstance(attack, ClientAttack) else self._client
        shard = (self._poisoned if order.poisoned else self._task.shards)[k]
        client = Instance(s, self._task, kind, shard, order.memory, **arguments)
        return client.fit(t, w, order.config)

    @cached_property
    def _client(self) -> ClientClass:
        return client_of(self._settings)

    def _alike(self, orders: list[Order]) -> list[list[Order]]:
        """Clients can train together only if they take the same steps, on batches of one pool."""
        alike: dict[tuple[float, ...], list[Order]] = {}
        for order in orders:
            shard = self._shard(order)
            steps = self._sgd.steps_of(shard), self._sgd.batch_of(shard), order.step_factor
            alike.setdefault((order.poisoned, *steps), []).append(order)
        return [*alike.values()]

    def _train(
        self, t: int, w: list[np.ndarray], model: nn.Module, stack: list[Order]
    ) -> list[Trained]:
        shards, lr, keys, velocities = self._arguments(t, stack)
        who = f"client {stack[0].client}"
        if self._stacking.size == 1 or (self._sgd.epochs and len(stack) == 1):
            with _blamed(who, t):
                return [
                    train(model, w, shards[0], self._sgd, lr, keys[0], velocities[0], self._names)
                ]
        with _blamed(f"the stack that begins with {who} (stack=false trains each alone)", t):
            return train_stacked(model, w, shards, self._sgd, lr, keys, velocities)

    def _arguments(
        self, t: int, orders: list[Order]
    ) -> tuple[list[Shard], float, list[tuple[int, int]], list[np.ndarray | None]]:
        shards, keys = [*map(self._shard, orders)], [(t, order.client) for order in orders]
        lr = orders[0].step_factor * step_at(self._settings, t)
        return shards, lr, keys, [order.velocity for order in orders]

    def _shard(self, order: Order) -> Shard:
        shard = (self._poisoned if order.poisoned else self._task.shards)[order.client]
        if not (factors := self._settings.workloads):
            return shard
        return Shard(shard.pool, np.tile(shard.indices, factors[order.client % len(factors)]))
