"""The engine that spreads the clients of one run over Ray actors."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from fedro_flwr.cluster.pool import ActorDied, ActorPool
from fedro_flwr.settings import Settings
from fedro_flwr.simulation import paths
from fedro_flwr.simulation.engine import Engine, LocalEngine, Order, Trained, build_task
from fedro_flwr.simulation.hardware import gpu_count
from fedro_flwr.simulation.process import tune_process


@contextmanager
def ray_engine(settings: Settings, warn: Callable[[str], object] = print) -> Iterator[Engine]:
    with ActorPool[int].start(Trainer, settings.execution, settings.per_round, warn) as pool:
        yield RayEngine(settings, pool)


class RayEngine:
    """Each round shares the model once, and makes one call per actor."""

    def __init__(self, settings: Settings, pool: ActorPool[int]) -> None:
        self._settings, self._pool = settings, pool
        self.notes: tuple[str, ...] = ()

    def train(self, t: int, w: list[np.ndarray], orders: list[Order]) -> list[Trained]:
        pool, model = self._pool, self._pool.share(w)
        while not pool.idle:  # until the first actor has started, their number may change
            pool.reply()
        # Cut by the actors planned, not by those alive, so that a death changes no bit.
        shares = _cut(orders, pool.placement.actors)
        waiting, deaths = deque(range(len(shares))), Counter[int]()
        trained: dict[int, list[Trained]] = {}
        while len(trained) < len(shares):
            while waiting and pool.idle:
                i = waiting.popleft()
                pool.call(i, pool.idle.pop(), "train", self._settings, t, model, shares[i])
            if (reply := pool.reply()) is None:
                continue
            pool.release(reply)
            if isinstance(reply.error, ActorDied):
                deaths[reply.job] += 1
                if deaths[reply.job] > self._settings.execution.resources.retries:
                    raise ActorDied(f"an actor was lost in round {t}; {reply.error}")
                waiting.append(reply.job)
            elif reply.error is not None:
                reply.error.add_note(f"In a Ray actor:\n{reply.traceback}")
                raise reply.error
            else:
                trained[reply.job], notes = reply.value
                self.notes = (*dict.fromkeys(self.notes + notes),)
        return [client for i in range(len(shares)) for client in trained[i]]


class Trainer:
    """The actor. It keeps nothing that a replacement could not rebuild."""

    def prepare(self, threads: int) -> bool:
        tune_process(threads)
        self._engine: LocalEngine | None = None
        return gpu_count() > 0

    def train(
        self, settings: Settings, t: int, w: list[np.ndarray], orders: list[Order]
    ) -> tuple[list[Trained], tuple[str, ...]]:
        if self._engine is None:
            task = build_task(settings)
            if paths.is_open(settings, task):
                settings = paths.on_path(settings, paths.fastest(settings, task))
            self._engine = LocalEngine(settings, task)
        return self._engine.train(t, w, orders), self._engine.notes


def _cut(orders: list[Order], parts: int) -> list[list[Order]]:
    edges = (len(orders) * i // parts for i in range(parts + 1))
    return [orders[start:stop] for start, stop in pairwise(edges) if start < stop]
