"""Time `aggregate_fit`, from reply bytes to new parameters, beside Flower's robust strategies.

The replies are shaped like ResNet-18, BatchNorm's counters included, and f̂ = n/4. A time is the
best of repeated calls, after compiling. Memory is the peak that tracemalloc sees during one call,
which covers NumPy's arrays and the bytes of the result, in multiples of the model's size.
"""

import argparse
import logging
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from flwr.common import Code, FitRes, Parameters, Status
from flwr.server.strategy import FedTrimmedAvg, Krum, Strategy
from torchvision.models import resnet18

from benchmarks.timing import best_time, hardware
from fedro_flwr.aggregators.engine.threads import spread
from fedro_flwr.server.npy import encode
from fedro_flwr.strategies import FedRo

RULES = ("cwtm", "trust", "cwmed", "krum", "krum_nnm", "cwtm_nnm", "gm", "centered_clipping")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Round:
    w: Parameters
    results: list[Any]

    @property
    def size(self) -> int:
        return sum(map(len, self.w.tensors))

    def ours(self, rule: str, n: int, **options: Any) -> Callable[[], object]:
        return self.call(FedRo(rule, n // 4, initial_parameters=self.w, **options), n)

    def call(self, strategy: Strategy, n: int) -> Callable[[], object]:
        rounds = count(17)  # past the first few, in which the arrays' spreads are compared

        def call() -> None:
            parameters, _ = strategy.aggregate_fit(next(rounds), self.results[:n], [])
            assert parameters is not None

        return call


def make_round(shapes: Sequence[Shape], n: int) -> Round:
    """Random models. A shape of () stands for an integer counter."""

    def draw(k: int) -> Parameters:
        rng = np.random.default_rng(k)
        arrays = (rng.random(shape, np.float32) if shape else np.array(k) for shape in shapes)
        return Parameters([encode(array) for array in arrays], "numpy.ndarray")

    w, *models = spread(draw, range(n + 1))
    replies = (FitRes(Status(Code.OK, ""), model, 1, {"loss": 1.0}) for model in models)
    return Round(w, [(SimpleNamespace(cid=str(k)), reply) for k, reply in enumerate(replies)])


def resnet18_shapes() -> list[Shape]:
    with torch.device("meta"):
        return [tuple(tensor.shape) for tensor in resnet18().state_dict().values()]


def peak_memory(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(
        "", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), sep="\n"
    )


def against_flower(round_: Round, n: int) -> None:
    rivals = {"cwtm": FedTrimmedAvg(beta=0.25), "krum": Krum(num_malicious_clients=n // 4)}
    rows = []
    for rule, rival in rivals.items():
        ours, theirs = round_.ours(rule, n), round_.call(rival, n)
        mine, other = best_time(ours, least=5), best_time(theirs, least=2)
        times = f"{other * 1e3:,.0f}", f"{mine * 1e3:,.0f}", f"{other / mine:.0f}×"
        memory = (f"{peak_memory(call) / round_.size:.1f}" for call in (theirs, ours))
        rows.append([f"`{type(rival).__name__}`", f"`{rule}`", *times, *memory])
    header = ["Flower", "Ours", "Flower, ms", "Ours, ms", "Speed-up"]
    table([*header, "Flower, peak models", "Ours, peak models"], rows)


def by_rule(round_: Round, counts: Sequence[int]) -> None:
    rows = []
    for rule in RULES:
        rows.append([f"`{rule}`"])
        for call in (round_.ours(rule, n) for n in counts):
            seconds, models = best_time(call, least=2), peak_memory(call) / round_.size
            rows[-1] += [f"{seconds * 1e3:,.0f}", f"{models:.1f}"]
    table(["Rule", *(f"n = {n}, {unit}" for n in counts for unit in ("ms", "peak models"))], rows)


def with_the_ledger(round_: Round, n: int) -> None:
    """Each is timed in turn, so that a slow spell of the machine meets all."""
    rows = []
    for rule in ("cwtm", "krum_nnm"):
        with TemporaryDirectory(dir=".") as folder:
            options: list[Any] = [{"alerts": False}, {}, {"folder": folder}]
            calls = [round_.ours(rule, n, **each) for each in options]
            times = np.array([[best_time(call, 0, least=1) for call in calls] for _ in range(9)])
            ratios = np.median(times / times[:, :1], axis=0)
            memory = [peak_memory(call) / round_.size for call in calls]
        rows.append([f"`{rule}`", *map("{:.2f}×, {:.1f} models".format, ratios, memory)])
    table(["Rule", "With `alerts=False`", "By default", "With `folder=`"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--small", action="store_true", help="only the first layers, as a check")
    size.add_argument("--huge", action="store_true", help="ten replies of 600 MB; needs 10 GB")
    args = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    if args.huge:
        shapes, counts = [(5000, 3000)] * 10, [10]
    else:
        shapes, counts = resnet18_shapes()[: 30 if args.small else None], [16, 32]
    round_ = make_round(shapes, max(counts))
    print(f"{hardware()}; flwr {version('flwr')}; replies of {round_.size / 1e6:,.1f} MB")
    if not args.huge:
        against_flower(round_, counts[0])
        with_the_ledger(round_, counts[0])
    by_rule(round_, counts)


if __name__ == "__main__":
    main()
