"""Where a round's local training happens."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.hardware import resolve_device
from fedro_flwr.simulation.parts import attack_of, needs_of
from fedro_flwr.simulation.poison import poisoned_shards
from fedro_flwr.simulation.step_size import step_at
from fedro_flwr.simulation.threads import ModelThreads
from fedro_flwr.tasks.examples import Shard
from fedro_flwr.tasks.kinds import kind_of
from fedro_flwr.tasks.stacked import can_stack, stack_size, train_stacked
from fedro_flwr.tasks.task import Task
from fedro_flwr.tasks.training import MOST_DRAWS, LocalSGD, Trained, train


class Order(NamedTuple):
    """One client's training. Its momentum travels with it, so that any engine can take it."""

    client: int
    poisoned: bool = False
    velocity: np.ndarray | None = None


class Engine(Protocol):
    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]: ...


class ClientError(RuntimeError):
    """A client that should have trained raised instead."""


def build_task(s: Settings, device: str | None = None) -> Task:
    return kind_of(s).build(s, needs_of(s), resolve_device(device or s.execution.device))


def local_sgd(s: Settings, task: Task) -> LocalSGD:
    mixed = s.precision == "mixed"
    sgd = LocalSGD(
        s.local_steps, s.batch_size, s.weight_decay, s.momentum, task.loss, mixed, s.seed
    )
    return replace(sgd, optimizer=s.optimizer, proximal_mu=s.proximal_mu)


class LocalEngine:
    """Trains in this process: client by client, or stacked where that gives the same faster."""

    def __init__(self, settings: Settings, task: Task | None = None) -> None:
        s = self._settings = settings
        task = self._task = task or build_task(s)
        self._names, self._sgd = task.travelling, local_sgd(s, task)
        self._poisoned: dict[int, Shard] = {}
        if s.f and (attack := attack_of(s)) and attack.trains:
            self._poisoned = poisoned_shards(task, attack, range(s.n - s.f, s.n))

        shard, stack = task.shards[0], s.execution.stack
        device, batch = shard.pool.y.device, max(map(self._sgd.batch_of, task.shards))
        all_travel = self._names == list(task.model.state_dict())
        stackable = all_travel and can_stack(task.model, shard, self._sgd)
        self._stack_size = 1
        if stack and stackable:
            fitting = stack_size(task.model, device, s.batch_size or batch, forced=stack is True)
            self._stack_size = max(1, min(fitting, MOST_DRAWS // (s.local_steps * batch)))
        stacks = -(-max(1, s.per_round - s.f) // self._stack_size)
        threads = min(torch.get_num_threads(), stacks) if stackable and device.type == "cpu" else 1
        self._threads = ModelThreads(task.model, threads) if threads > 1 else None

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]:
        def work(model: nn.Module, stack: list[Order]) -> list[Trained]:
            try:
                return self._train(model, t, w, stack)
            except UsageError:
                raise
            except Exception as error:
                who = f"client {stack[0].client}"
                if self._stack_size > 1:
                    who = f"the stack that begins with {who} (stack=false trains each alone)"
                cause = f"{type(error).__name__}: {error}"
                raise ClientError(f"{who} raised in round {t}: {cause}") from error

        stacks = self._stacks(orders)
        if self._threads:
            results = self._threads.map(work, stacks)
        else:
            results = [work(self._task.model, stack) for stack in stacks]
        clients = (order.client for stack in stacks for order in stack)
        trained = dict(zip(clients, (each for result in results for each in result), strict=True))
        return [trained[order.client] for order in orders]

    def _stacks(self, orders: list[Order]) -> list[list[Order]]:
        """Clients can train together only if their batches come from one pool, and in one size."""
        alike: dict[tuple[bool, int], list[Order]] = {}
        for order in orders:
            batch = self._sgd.batch_of(self._shard(order))
            alike.setdefault((order.poisoned, batch), []).append(order)
        size = self._stack_size
        return [g[at : at + size] for g in alike.values() for at in range(0, len(g), size)]

    def _train(
        self, model: nn.Module, t: int, w: list[np.ndarray], stack: list[Order]
    ) -> list[Trained]:
        sgd, lr = self._sgd, step_at(self._settings, t)
        shards, keys = [self._shard(o) for o in stack], [(t, o.client) for o in stack]
        velocities = [order.velocity for order in stack]
        if self._stack_size > 1:
            return train_stacked(model, w, shards, sgd, lr, keys, velocities)
        return [train(model, w, shards[0], sgd, lr, keys[0], velocities[0], self._names)]

    def _shard(self, order: Order) -> Shard:
        return (self._poisoned if order.poisoned else self._task.shards)[order.client]
