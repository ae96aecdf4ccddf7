"""Accuracy with sites of 50 to 20,000 examples and no attack, beside Flower's FedAvg.

python -m benchmarks.weights [--fashion DIR] [--seeds 0 1 2] [--rules cwtm cwtm_nnm]

Each site draws its classes' shares from Dirichlet(0.5). In a round it takes either five steps, or
one pass over its examples, which makes a large site's update far longer than a small one's.
"""

import argparse
import logging
from statistics import mean, stdev
from typing import Any

import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.server.strategy import FedAvg

from benchmarks.sites import play_round
from fedro_flwr.compose.app import compose
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.simulation.engine import build_task
from fedro_flwr.strategies import FedRo
from fedro_flwr.training.examples import Shard
from fedro_flwr.training.local import LocalSGD, train

SIZES = {f"site {k}": round(size) for k, size in enumerate(np.geomspace(50, 20_000, 8))}
ROUNDS = {"five steps": 100, "one pass": 10}
BATCH = 64


def accuracy(rule: str | None, weights: Any, work: str, seed: int, root: str | None) -> float:
    task = build_task(
        compose(["data=fashion_mnist", f"data.root={root or 'null'}", f"seed={seed}"])
    )
    pool, rng, w = task.shards[0].pool, np.random.default_rng(seed), get_arrays(task.model)
    shards = {}
    for site, size in SIZES.items():
        chances = rng.dirichlet([0.5] * 10)[pool.y.numpy()]
        shards[site] = Shard(pool, rng.choice(len(pool), size, False, chances / chances.sum()))
    start = {"initial_parameters": ndarrays_to_parameters(w)}
    strategy = FedRo(rule, 1, weights=weights, **start) if rule else FedAvg(**start)
    for t in range(1, ROUNDS[work] + 1):
        models = {}
        for k, (site, shard) in enumerate(shards.items()):
            sgd = LocalSGD(
                5 if work == "five steps" else -(-SIZES[site] // BATCH), BATCH, seed=seed
            )
            models[site] = train(task.model, w, shard, sgd, 0.05, (t, k)).arrays
        w = play_round(strategy, t, models, [*SIZES.values()])
    set_arrays(task.model, w)
    return 100 * task.evaluate()["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", help="a local copy; without it, it is downloaded")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--rules", nargs="+", default=["cwtm"])
    args = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    lines: dict[str, Any] = {"FedAvg": (None, None)}
    for rule in args.rules:
        for name, weights in {"given": SIZES, "declared": "declared", "no": None}.items():
            lines[f"`{rule}`, {name} weights"] = rule, weights
    print("| Strategy |", " | ".join(ROUNDS), "|\n|---|--:|--:|")
    for name, line in lines.items():
        cells = ([accuracy(*line, work, k, args.fashion) for k in args.seeds] for work in ROUNDS)
        texts = (f"{mean(each):.1f} ± {stdev(each):.1f}" for each in cells)
        print(f"| {name} |", " | ".join(texts), "|", flush=True)


if __name__ == "__main__":
    main()
