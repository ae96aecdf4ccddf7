"""How much sooner do two actors finish CIFAR-10 cells than one, each on one core?

python -m benchmarks.actors --root DIR
"""

import argparse
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from rich.console import Console

from fedro_flwr._util.cores import available_cores
from fedro_flwr.data.images.catalogue import cifar10
from fedro_flwr.settings import Execution, Part, Resources, Settings
from fedro_flwr.store.layout import MODEL
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Cell, Plan
from fedro_flwr.sweep.runner import run_cells
from fedro_flwr.sweep.view import View


class Stopwatch(View):
    """From the start of the first cell, which still has to load the data, to the last one's end."""

    def __init__(self) -> None:
        super().__init__(Console(quiet=True))
        self.times: list[float] = []

    def began(self, cell: Cell, round_: int) -> None:
        super().began(cell, round_)
        self.times.append(perf_counter())

    def ended(self, cell: Cell, run: Run) -> None:
        super().ended(cell, run)
        self.times.append(perf_counter())


def timed_sweep(actors: int, cells: int, rounds: int, root: Path) -> tuple[float, float, list]:
    """Seconds for the cells, seconds with Ray's start and stop, and the models."""
    resources = Resources(cpus=1, max_cpus=actors)
    execution = Execution(device="cpu", eval_every=10, data_root=root, resources=resources)
    common = {"data": Part("cifar10"), "model": Part("cnn"), "local_steps": 6, "lr": 0.05}
    grid = [Settings(seed=i, rounds=rounds, execution=execution, **common) for i in range(cells)]
    with TemporaryDirectory() as out:
        plan, watch, start = Plan.of(Path(out), grid), Stopwatch(), perf_counter()
        enrol(plan)
        run_cells(plan, watch, publish=lambda out, runs: None)
        whole = perf_counter() - start
        if watch.failures:
            raise SystemExit(f"cells failed: {watch.failures}")
        models = [(cell.path / MODEL).read_bytes() for cell in plan.cells]
    return watch.times[-1] - watch.times[0], whole, models


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="a copy of CIFAR-10")
    parser.add_argument("--cells", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args(arguments)
    root = options.root.resolve()
    cifar10(root)  # decoded into the cache now, so that neither side pays for it

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray"))
    print(f"{platform.machine()}, {available_cores()} cores, {versions}")
    print(f"{options.cells} cells of {options.rounds} rounds, one trial\n")
    one, two = (timed_sweep(actors, options.cells, options.rounds, root) for actors in (1, 2))
    print("| Time | One actor | Two actors | Speed-up |\n|---|---|---|---|")
    for i, name in enumerate(("Cells", "With Ray's start and stop")):
        print(f"| {name} | {one[i]:.1f} s | {two[i]:.1f} s | {one[i] / two[i]:.2f} |")
    print(f"\nThe models are {'bit-identical' if one[2] == two[2] else 'DIFFERENT'}.")


if __name__ == "__main__":
    main()
