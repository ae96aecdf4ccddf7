"""How often a deployment's report names the one broken site among eight, on the digits.

python -m benchmarks.detection [--seeds 0 1 2 3 4] [--alpha 0.5 0.1] [--rule cwtm]
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from flwr.common import ndarrays_to_parameters

from benchmarks.sites import play_round
from fedro_flwr._util.flat import flatten, unflatten
from fedro_flwr.compose.app import compose
from fedro_flwr.reporting.deployment.evidence import suspects
from fedro_flwr.reporting.deployment.history import read_history
from fedro_flwr.simulation.engine import LocalEngine, Order, build_task
from fedro_flwr.strategies import FedRo
from fedro_flwr.tasks.parameters import get_arrays

SITES, ROUNDS = 8, 30
BROKEN = SITES - 1

# From the update that the site has trained, to the one that it sends.
FAULTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "negates": lambda update, rng: -update,
    "scales by 10": lambda update, rng: 10 * update,
    "sends noise": lambda update, rng: rng.normal(0, update.std(), update.shape),  # of equal length
    "echoes": lambda update, rng: 0 * update,
    "flips labels": lambda update, rng: update,
}


def deploy(folder: Path, fault: str | None, alpha: float, seed: int, rule: str = "cwtm") -> None:
    settings = compose(f"n={SITES} f=1 fhat=1 attack=label_flip alpha={alpha} seed={seed}".split())
    task, rng = build_task(settings), np.random.default_rng(seed)
    engine, w = LocalEngine(settings, task), get_arrays(task.model)
    strategy = FedRo(rule, 1, folder=folder, initial_parameters=ndarrays_to_parameters(w))
    orders = [Order(k, poisoned=k == BROKEN and fault == "flips labels") for k in range(SITES)]
    for t in range(1, ROUNDS + 1):
        models = [trained.arrays for trained in engine.train(t, w, orders)]
        if fault:
            update = FAULTS[fault](flatten(models[BROKEN]) - flatten(w), rng)
            models[BROKEN] = unflatten(flatten(w) + update, w)
        w = play_round(strategy, t, {f"site {k}": model for k, model in enumerate(models)})


def flagged(fault: str | None, alpha: float, seed: int, rule: str = "cwtm") -> list[str]:
    with TemporaryDirectory() as folder:
        deploy(Path(folder), fault, alpha, seed, rule)
        return [suspect.site for suspect in suspects(read_history(Path(folder)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--alpha", type=float, nargs="+", default=[0.5, 0.1])
    parser.add_argument("--rule", default="cwtm")
    args = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    print("| α |", " | ".join(FAULTS), "| A clean run flags a site |")
    print("|--:" * (len(FAULTS) + 2) + "|")
    for alpha in args.alpha:
        counts = []
        for fault in [*FAULTS, None]:
            runs = [flagged(fault, alpha, seed, args.rule) for seed in args.seeds]
            right = sum(sites[:1] == [f"site {BROKEN}"] if fault else bool(sites) for sites in runs)
            counts.append(f"{right} of {len(runs)}")
        print(f"| {alpha} |", " | ".join(counts), "|", flush=True)


if __name__ == "__main__":
    main()
