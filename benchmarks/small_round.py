"""Time a round of `experiment=quick` on one core, beside the matrix products that it must do."""

import argparse
from collections.abc import Callable
from statistics import median
from time import process_time

import torch
from torch import nn

from benchmarks.timing import hardware
from fedro_flwr.compose.app import compose
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.engine import build_task
from fedro_flwr.simulation.loop import Simulation
from fedro_flwr.simulation.process import tune_process

TURNS, ROUNDS = 15, 10


def matrix_products(s: Settings) -> Callable[[], None]:
    """The honest clients' forward and backward products of one round, all clients at once."""
    clients, pairs = s.n - s.f, []
    layers = [each for each in build_task(s).model.modules() if isinstance(each, nn.Linear)]
    for layer in layers:
        x, y = (torch.randn(clients, s.batch_size or 1, k) for k in layer.weight.shape[::-1])
        weights = torch.randn(clients, layer.in_features, layer.out_features)
        pairs += [(x, weights), (x.mT, y)]
        if layer is not layers[0]:  # The inputs need no gradient.
            pairs.append((y, weights.mT))

    def products() -> None:
        for a, b in pairs * s.local_steps:
            torch.bmm(a, b)

    return products


def seconds(call: Callable[[], object]) -> float:
    start = process_time()
    for _ in range(ROUNDS):
        call()
    return (process_time() - start) / ROUNDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="null", help="a local copy of Fashion-MNIST")
    root = parser.parse_args().root
    tune_process(threads=1)
    print(f"{hardware()}\n\n| Rule | Round, ms | Products, ms | Ratio |\n| --- | --: | --: | --: |")
    for rule in ("cwtm", "trust"):
        keys = f"strategy={rule}", "validation_size=0", "device=cpu", f"data.root={root}"
        s = compose(["experiment=quick", *keys, "rounds=1000", "eval_every=1000"])
        simulation, products = Simulation(s), matrix_products(s)
        turns = [(seconds(simulation.advance), seconds(products)) for _ in range(TURNS)]
        ours, floor = (1000 * median(each) for each in zip(*turns, strict=True))
        print(f"| `{rule}` | {ours:.1f} | {floor:.2f} | {median(a / b for a, b in turns):.1f} |")


if __name__ == "__main__":
    main()
