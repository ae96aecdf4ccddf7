"""How many clients an engine trains as one computation, and by which means."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil

import numpy as np
import torch

from fedro_flwr.settings import Settings
from fedro_flwr.simulation.hardware import gpu_memory
from fedro_flwr.tasks.task import Task
from fedro_flwr.training import stacked
from fedro_flwr.training.compiled import GroupTrainer
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import MOST_DRAWS, LocalSGD, Trained

_SHARE_OF_A_GPU = 1 / 3  # The part of a GPU's memory for a stack. Data and slack need the rest.


class Stacking:
    """`size` clients go through vmap at once. Under stack=compiled, most take a grouped network."""

    def __init__(self, s: Settings, task: Task, sgd: LocalSGD) -> None:
        self._settings, self._task, self._sgd = s, task, sgd
        self._batch = max(map(sgd.batch_of, task.shards))
        self._trainers: dict[int, GroupTrainer] = {}  # The keys are the ids of the pools.
        self.notes: tuple[str, ...] = ()
        self.possible = s.has_plain_clients and self._is_possible()
        wanted = s.execution.stack
        self.size = self._fitting(forced=wanted is True) if wanted and self.possible else 1
        self._compiles = s.execution.stack == "compiled"
        if self._compiles and not s.has_plain_clients:
            self._give_up("client classes and torch's own optimisers train one client at a time")
        elif self._compiles and s.model.custom:
            self._give_up("only the built-in models have a grouped form")
        elif self._compiles and task.shards[0].pool.transform:
            self._give_up("a transform under data.augment cannot be compiled")
        elif self._compiles and sgd.epochs:
            self._give_up("under local_epochs, the clients take different numbers of steps")

    def train_compiled(
        self,
        w: Sequence[np.ndarray],
        shards: Sequence[Shard],
        lr: float,
        keys: Sequence[tuple[int, int]],
        velocities: Sequence[np.ndarray | None],
    ) -> list[Trained] | None:
        """Train clients that share a pool and a batch size. None if they need the general path."""
        # Any smaller batch size, which only clients with few examples have, would compile anew.
        if self._sgd.batch_of(shards[0]) < self._batch or not (trainer := self._trainer(shards)):
            return None
        parts = (slice(at, at + trainer.clients) for at in range(0, len(shards), trainer.clients))
        return [r for p in parts for r in trainer.train(w, shards[p], lr, keys[p], velocities[p])]

    def _trainer(self, shards: Sequence[Shard]) -> GroupTrainer | None:
        """The pool's trainer. One built for a small sample is replaced when a far larger comes."""
        if not self._compiles:
            return None
        pool, trainer = shards[0].pool, self._trainers.get(id(shards[0].pool))
        if trainer and 2 * trainer.clients >= min(len(shards), self._widest):
            return trainer
        if not self._trainers:
            torch.compiler.reset()  # An actor's cells would add up to torch's limit on recompiling.
        clients = ceil(len(shards) / ceil(len(shards) / self._widest))
        try:
            trainer = GroupTrainer(self._task.model, pool, clients, self._batch, self._sgd)
            trainer.speed_up()
        except Exception as error:
            self._give_up(cause_of(error))
            return None
        self._trainers[id(pool)] = trainer
        return trainer

    @cached_property
    def _widest(self) -> int:
        return self._fitting(forced=True)

    def _give_up(self, cause: str) -> None:
        self._compiles, self._trainers = False, {}
        self.notes += (f"Going on as with stack=auto, since stack=compiled failed: {cause}",)

    def _is_possible(self) -> bool:
        model = self._task.model
        if self._task.travelling != list(model.state_dict()) or not stacked.is_plain(model):
            return False
        try:
            stacked.try_stacking(model, self._task.shards[0], self._sgd)
        except Exception as error:
            if self._settings.execution.stack:
                cause = cause_of(error)
                self.notes += (f"The clients cannot be stacked, and train alone: {cause}",)
            return False
        return True

    def _fitting(self, forced: bool) -> int:
        s, model, shard = self._settings, self._task.model, self._task.shards[0]
        if (device := shard.pool.y.device).type == "cpu":
            size = stacked.stack_size_on_cpu(model, forced)
        else:
            memory = _SHARE_OF_A_GPU * gpu_memory(s, device)
            size = stacked.stack_size_within(memory, model, shard, self._batch)
        steps = max(map(self._sgd.steps_of, self._task.shards))
        return max(1, min(size, MOST_DRAWS // (steps * self._batch)))


def cause_of(error: BaseException) -> str:
    """An error in one line. torch's compiler wraps the error that names the cause."""
    error = getattr(error, "inner_exception", error)
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]
