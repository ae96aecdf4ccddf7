"""One client per core, which beats all cores on one client: small layers parallelise poorly."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from queue import SimpleQueue
from typing import TypeVar

import torch
from torch import nn

Job = TypeVar("Job")
Result = TypeVar("Result")


class ModelThreads:
    """Threads that each work on a copy of a model. It must draw no random numbers."""

    def __init__(self, model: nn.Module, count: int) -> None:
        self._pool, self._idle = ThreadPoolExecutor(count), SimpleQueue[nn.Module]()
        for _ in range(count):
            self._idle.put(deepcopy(model))
        self._share = max(1, torch.get_num_threads() // count)

    def map(self, work: Callable[[nn.Module, Job], Result], jobs: Sequence[Job]) -> list[Result]:
        def with_model(job: Job) -> Result:
            torch.set_num_threads(self._share)
            model = self._idle.get()
            try:
                return work(model, job)
            finally:
                self._idle.put(model)

        threads, state = torch.get_num_threads(), torch.get_rng_state()
        try:
            return list(self._pool.map(with_model, jobs))
        finally:  # The thread count and the generator are global, and the threads changed them.
            torch.set_num_threads(threads)
            torch.set_rng_state(state)
