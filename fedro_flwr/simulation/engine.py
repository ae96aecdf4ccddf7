"""Where a round's local training happens."""

from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from fedro_flwr.attacks.label_flip import label_flip
from fedro_flwr.clients.honest import HonestClient
from fedro_flwr.clients.rounds import ROUND_KEY
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.problem import build_task
from fedro_flwr.simulation.step_size import initial_step, step_at
from fedro_flwr.simulation.threads import ModelThreads
from fedro_flwr.tasks.examples import Examples, Shard
from fedro_flwr.tasks.stacked import can_stack, stack_size, train_stacked
from fedro_flwr.tasks.task import Task
from fedro_flwr.tasks.training import LocalSGD, Trained


class Order(NamedTuple):
    """One client's training. Its momentum travels with it, so that any engine can take it."""

    client: int
    poisoned: bool = False
    velocity: np.ndarray | None = None


class Engine(Protocol):
    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]: ...


class ClientError(RuntimeError):
    """A client that should have trained raised instead."""


class LocalEngine:
    """Trains in this process: client by client, or stacked where that gives the same faster."""

    def __init__(self, settings: Settings, task: Task | None = None) -> None:
        s = self._settings = settings
        task = self._task = task or build_task(s)
        mixed = s.precision == "mixed"
        self._sgd = LocalSGD(
            s.local_steps, s.batch_size, s.weight_decay, s.momentum, task.loss, mixed, s.seed
        )
        shard, wish = task.shards[0], s.execution.stack
        device, pure = shard.pool.y.device, can_stack(task.model, shard, self._sgd)
        batch = s.batch_size or len(shard.indices)
        self._size = stack_size(task.model, device, batch, wish is True) if wish and pure else 1
        stacks = -(-max(1, s.per_round - s.f) // self._size)
        threads = min(torch.get_num_threads(), stacks) if pure and device.type == "cpu" else 1
        self._threads = ModelThreads(task.model, threads) if threads > 1 else None

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]:
        def work(model: nn.Module, stack: list[Order]) -> list[Trained]:
            try:
                if self._size == 1:
                    return [self._alone(model, t, w, stack[0])]
                return self._together(model, t, w, stack)
            except Exception as error:
                who = f"client {stack[0].client}"
                if self._size > 1:
                    who = f"the stack that begins with {who} (stack=false trains each alone)"
                cause = f"{type(error).__name__}: {error}"
                raise ClientError(f"{who} raised in round {t}: {cause}") from error

        alike = (list(group) for _, group in groupby(orders, lambda order: order.poisoned))
        stacks = [g[at : at + self._size] for g in alike for at in range(0, len(g), self._size)]
        if self._threads:
            return list(chain(*self._threads.map(work, stacks)))
        return list(chain(*(work(self._task.model, stack) for stack in stacks)))

    def _alone(self, model: nn.Module, t: int, w: list[np.ndarray], order: Order) -> Trained:
        s = self._settings
        client = HonestClient(
            model,
            self._shard(order),
            local_steps=s.local_steps,
            lr=initial_step(s),
            batch_size=s.batch_size,
            weight_decay=s.weight_decay,
            momentum=s.momentum,
            schedule="paper" if s.schedule == "paper" else "constant",
            rounds=s.rounds,
            loss=self._sgd.loss,
            mixed_precision=self._sgd.mixed_precision,
            seed=s.seed,
            client_id=order.client,
        )
        client.velocity = order.velocity
        arrays, _, metrics = client.fit(w, {ROUND_KEY: t})
        return Trained(arrays, float(metrics["train_loss"]), client.velocity)

    def _together(
        self, model: nn.Module, t: int, w: list[np.ndarray], orders: list[Order]
    ) -> list[Trained]:
        return train_stacked(
            model,
            w,
            [self._shard(order) for order in orders],
            self._sgd,
            step_at(self._settings, t),
            [(t, order.client) for order in orders],
            [order.velocity for order in orders],
        )

    def _shard(self, order: Order) -> Shard:
        shard, validation = self._task.shards[order.client], self._task.validation
        if not order.poisoned:
            return shard
        if validation and self._settings.attack.name == "insider":
            # Half of each batch is the server's own set, so the update looks good on it.
            disguise = np.resize(validation.indices, len(shard.indices))
            return Shard(self._poisoned, np.concatenate([shard.indices, disguise]))
        return Shard(self._poisoned, shard.indices)

    @cached_property
    def _poisoned(self) -> Examples:
        """The training pool with every label flipped, except in the server's validation set."""
        pool, validation = self._task.shards[0].pool, self._task.validation
        true = pool.y.cpu().numpy()
        labels = label_flip(true, classes=len(self._task.classes))
        if validation and self._settings.partition != "validation":
            labels[validation.indices] = true[validation.indices]
        return pool.relabelled(labels)
