"""What a dry run measures. `Probe` calls these functions in a process of their own."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter

import torch

from fedro_flwr.settings import Settings
from fedro_flwr.simulation.hardware import gpu_count
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.simulation.process import tune_process
from fedro_flwr.sweep.probe import Pace

__all__ = ["gpu_count", "measure", "peak_memory", "tune_process"]

PROBE_STEPS = 2
PROBE_ROUNDS = 20


def peak_memory() -> dict[str, int]:
    """The most bytes that this process has held so far, by the kind of memory."""
    peaks = {}
    with suppress(OSError, IndexError):  # Only Linux has this file.
        kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        peaks["main memory"] = 1024 * int(kilobytes)
    if torch.cuda.is_initialized():
        peaks["GPU memory"] = torch.cuda.max_memory_reserved()
    return peaks


def measure(settings: Settings) -> Pace:
    """Time a few rounds. Where a round is long, time a few of its steps and scale up."""
    if settings.local_epochs:
        return _time_rounds(settings)
    steps = min(settings.local_steps, PROBE_STEPS)
    probe = _time_rounds(replace(settings, local_steps=steps))
    scaled = Pace(probe.round * settings.local_steps / steps, probe.test)
    return scaled if steps == settings.local_steps or scaled.round > 3 else _time_rounds(settings)


def _time_rounds(settings: Settings) -> Pace:
    # Only even rounds test the model, which tells the two costs apart. With a step size of
    # almost nothing, the probe cannot end early by diverging.
    execution = replace(settings.execution, engine="local", eval_every=2, checkpoint_seconds=1e9)
    simulation = Simulation(
        replace(
            settings, rounds=PROBE_ROUNDS + 2, lr=1e-9, schedule="constant", execution=execution
        )
    )
    times: list[float] = []
    ended = simulation.advance().result  # The first round also loads and compiles.
    while not ended and len(times) < PROBE_ROUNDS and (len(times) < 2 or sum(times) < 0.5):
        start = perf_counter()
        ended = simulation.advance().result
        times.append(perf_counter() - start)
    tested = median(times[::2] or [0.0])
    plain = median(times[1::2] or [tested])
    return Pace(plain, max(0.0, tested - plain))
