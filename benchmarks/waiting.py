"""Time a command's start-up beside its imports, and two runs or a sweep beside one run."""

import os
import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.timing import hardware

IMPORTS = ["-c", "import torch, flwr"]
RUN = ["-m", "fedro_flwr.run", "device=cpu"]


def seconds(*commands: list[str]) -> float:
    """Until all have ended. Each run gets a folder of its own."""
    with TemporaryDirectory() as out:
        start, quiet = perf_counter(), subprocess.DEVNULL
        started = [
            subprocess.Popen([sys.executable, *words, f"out={out}/{k}"], stdout=quiet)
            for k, words in enumerate(commands)
        ]
        if [process for process in started if process.wait()]:
            raise SystemExit("a command failed")
        return perf_counter() - start


def compare(name: str, ours: list[list[str]], baseline: list[str], repeats: int) -> None:
    seconds(*ours)  # fills the caches
    pairs = [(seconds(*ours), seconds(baseline)) for _ in range(repeats)]
    a, b = map(median, zip(*pairs, strict=True))
    print(f"{name}: {a:.2f} s against {b:.2f} s, {median(x / y for x, y in pairs):.2f} times")


if __name__ == "__main__":
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    print(hardware())
    compare("rounds=1, against importing torch and Flower", [[*RUN, "rounds=1"]], IMPORTS, 7)
    compare("Two default runs at once, against one", [RUN, RUN], RUN, 3)
    sweep = [*RUN[:2], "-m", *RUN[2:], "seed=0,1,2,3", "rounds=2"]
    compare("A sweep of four cells with rounds=2, against one", [sweep], [*RUN, "rounds=2"], 5)
