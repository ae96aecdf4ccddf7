"""Timing that shrugs off other work on the machine."""

import math
import platform
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from fedro_flwr._util.cores import default_threads


def best_time(
    call: Callable[[], object],
    budget: float = 0.5,
    least: int = 1,
    clock: Callable[[], float] = perf_counter,
) -> float:
    """The shortest of at least `least` calls, and of as many more as `budget` seconds allow."""
    best, calls, deadline = math.inf, 0, perf_counter() + budget
    while calls < least or perf_counter() < deadline:
        start = clock()
        call()
        best, calls = min(best, clock() - start), calls + 1
    return best


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {default_threads()} threads"
