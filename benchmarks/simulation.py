"""Time per round against Flower's tutorial, growth with n, and the cost of checkpoints.

python -m benchmarks.simulation [--cifar10 DIR] [--fashion DIR] [--only digits cnn ...]
"""

import argparse
import logging
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks.timing import best_time, hardware
from fedro_flwr._util.cores import default_threads
from fedro_flwr.compose.app import compose
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.process import tune_process
from fedro_flwr.store.writing import RunFolder

TASKS = {
    "digits": "data=digits rounds=20",
    "cnn": "data=cifar10 model=cnn rounds=10",
    "resnet20": "data=cifar10 model=resnet20 batch_size=64 local_steps=6 rounds=3",
}


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that no side's threads or allocator settings reach the other."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def tutorial(settings: Settings, cpus: int) -> float:
    from benchmarks.tutorial import round_times

    logging.getLogger("flwr").setLevel(logging.ERROR)
    return median(round_times(settings, cpus)[1:])


def ours(settings: Settings) -> tuple[float, float, float]:
    """The median round, the share of the time spent recording, and the peak memory in MB."""
    tune_process(default_threads())
    from fedro_flwr.simulation.loop import Simulation

    simulation, rounds, recording = Simulation(settings), [], []
    with TemporaryDirectory(dir=".") as path, RunFolder.claim(Path(path), settings) as folder:
        for _ in range(settings.rounds - 1):  # the last round would test the model
            start = perf_counter()
            progress = simulation.advance()
            folder.record(progress)
            rounds.append(perf_counter() - start)
            recording.append(simulation.seconds)
    outside = 1 - (recording[-1] - recording[0]) / sum(rounds[1:])
    return median(rounds[1:]), outside, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def flops(s: Settings) -> tuple[float, float]:
    """The operations in a round of training, and per second in the best large matrix product."""
    import numpy as np
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from fedro_flwr.models.builtin import MODELS

    with FlopCounterMode(display=False) as counter:
        MODELS[s.model.name]((3, 32, 32), 10)(torch.zeros(s.batch_size, 3, 32, 32)).sum().backward()
    a = np.ones((2048, 2048), np.float32)
    b = torch.from_numpy(a)
    fastest = min(best_time(lambda: b @ b, 1), best_time(lambda: a @ a, 1))
    return counter.get_total_flops() * s.local_steps * (s.n - s.f), 2 * 2048**3 / fastest


def against_the_tutorial(name: str, extra: list[str], repeats: int) -> str:
    """The two sides take turns, so that a slow spell of the machine meets both."""
    line = [*TASKS[name].split(), *extra]
    s = compose(line)
    longer = compose([*line, f"rounds={s.rounds * 15 if name == 'digits' else s.rounds + 1}"])
    first = {cpus: alone(tutorial, s, cpus) for cpus in sorted({1, default_threads()})}
    cpus = min(first, key=first.__getitem__)
    turns = [
        (alone(tutorial, s, cpus) if k else first[cpus], *alone(ours, longer))
        for k in range(repeats)
    ]
    theirs, seconds, recording, _ = map(median, zip(*turns, strict=True))
    ratios, rate = ", ".join(f"{turn[0] / turn[1]:.2f}" for turn in turns), ""
    if name == "resnet20":
        work, peak = alone(flops, s)
        rate = f"{work / seconds / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s"
    return (
        f"| {name} | {theirs * 1e3:,.0f} ms ({cpus}) | {seconds * 1e3:,.1f} ms "
        f"| {ratios} | {recording:.1%} | {rate} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", help="a local copy; without it, it is downloaded")
    parser.add_argument("--fashion", help="the same for Fashion-MNIST")
    parser.add_argument("--only", nargs="+", choices=[*TASKS, "growth"], default=[*TASKS, "growth"])
    parser.add_argument("--repeats", type=int, default=1, help="turns that each side takes")
    args = parser.parse_args()
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

    def common(root: str | None) -> list[str]:
        return ["device=cpu", "eval_every=100000", f"data.root={root or 'null'}"]

    print(f"{hardware()}\n")
    print("| Task | Tutorial (CPUs per client) | Ours | Speed-up | Checkpoints and record | Rate |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in (name for name in TASKS if name in args.only):
        keys = common(None if name == "digits" else args.cifar10)
        print(against_the_tutorial(name, keys, args.repeats), flush=True)

    if "growth" in args.only:
        print("\n| Clients | Round | Per client | Peak memory |\n|--:|--:|--:|--:|")
        for n in (16, 100, 300, 1000):
            line = f"data=fashion_mnist n={n} f={n // 4} fhat={n // 4} rounds=6".split()
            seconds, _, memory = alone(ours, compose([*line, *common(args.fashion)]))
            ms = seconds * 1e3
            print(f"| {n:,} | {ms:,.0f} ms | {ms / n:.2f} ms | {memory:,.0f} MB |")


if __name__ == "__main__":
    main()
