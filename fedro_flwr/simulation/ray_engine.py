"""The engine that spreads the clients of one run over Ray actors."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from fedro_flwr.cluster.pool import ActorDied, ActorPool, CallFailed, Calls, Job
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import Engine, LocalEngine, Order, Trained, build_task
from fedro_flwr.simulation.hardware import old_driver
from fedro_flwr.simulation.paths import fastest_engine
from fedro_flwr.simulation.process import tune_process


@contextmanager
def ray_engine(settings: Settings, warn: Callable[[str], object] = print) -> Iterator[Engine]:
    with ActorPool.start(Trainer, settings.execution, settings.per_round, warn) as pool:
        yield RayEngine(settings, pool)


class RayEngine(Engine):
    """Each round shares the model once, and makes one call per actor."""

    def __init__(self, settings: Settings, pool: ActorPool) -> None:
        self._settings, self._pool = settings, pool
        self._notes: dict[str, None] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._notes,)

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]:
        pool, model, trained = self._pool, self._pool.share(w), dict[int, Trained]()

        def attempt(share: list[Order], job: Job) -> Calls:
            try:
                results, notes = yield job.call("train", self._settings, t, model, share)
            except CallFailed as failure:
                if not failure.is_final:
                    return
                if isinstance(failure.error, ActorDied):
                    raise ActorDied(f"an actor was lost in round {t}; {failure}") from None
                failure.error.add_note(f"In a Ray actor:\n{failure.traceback}")
                raise failure.error from None
            trained.update(zip((order.client for order in share), results, strict=True))
            self._notes |= dict.fromkeys(notes)

        pool.wait(until=lambda: pool.idle)  # The number of actors may change until one has started.
        # The shares go by the actors planned, not by those alive, so a death changes no result.
        for share in _cut(orders, pool.placement.actors):
            pool.add(partial(attempt, share))
        pool.wait()
        return [trained[order.client] for order in orders]


class Trainer:
    """The actor. It keeps nothing that a replacement could not rebuild."""

    def prepare(self, threads: int) -> str | None:
        tune_process(threads)
        self._engine: LocalEngine | None = None
        return gpu_fault()

    def train(
        self, settings: Settings, t: int, w: list[np.ndarray], orders: list[Order]
    ) -> tuple[list[Trained], tuple[str, ...]]:
        if self._engine is None:
            self._engine = fastest_engine(settings, build_task(settings))
        return self._engine.train(t, w, orders), self._engine.notes


def gpu_fault() -> str | None:
    """Why torch cannot compute on the GPU that Ray has given to this actor, if it has one."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return None
    try:
        torch.ones(2, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:  # A torch without CUDA asserts.
        return old_driver(error) or str(error).strip().partition("\n")[0]
    return None


def _cut(orders: list[Order], parts: int) -> list[list[Order]]:
    edges = (len(orders) * i // parts for i in range(parts + 1))
    return [orders[start:stop] for start, stop in pairwise(edges) if start < stop]
