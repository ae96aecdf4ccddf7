"""The threads that run kernels side by side.

Kernels release the GIL, so plain Python threads serve. Unlike Numba's own pools they may be entered
from several threads at once, survive a fork, and sleep when idle.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from numba import config

from fedro_flwr._util.cores import thread_limit

Job = TypeVar("Job")
Result = TypeVar("Result")


@cache
def _pool() -> tuple[ThreadPoolExecutor, int]:
    # Numba counts the cores that we may run on.
    helpers = thread_limit(config.NUMBA_NUM_THREADS) - 1
    return ThreadPoolExecutor(max(helpers, 1), "fedro"), helpers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def spread(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`[work(job) for job in jobs]`, on this thread and on those of the pool that are free."""
    results: dict[int, Result] = {}
    queue = iter(range(len(jobs)))

    def drain() -> None:
        for i in queue:
            results[i] = work(jobs[i])

    pool, helpers = _pool()
    started = [pool.submit(drain) for _ in range(min(helpers, len(jobs) - 1))]
    try:
        drain()
    finally:
        for helper in started:
            if not helper.cancel():
                helper.result()
    return [results[i] for i in range(len(jobs))]
