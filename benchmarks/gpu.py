"""Check a GPU against the CPU, and time the paper's experiment on it.

It needs only torch, NumPy and Numba, and trains on random images of CIFAR-10's size.
"""

import argparse
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from benchmarks.timing import best_time
from fedro_flwr import aggregate
from fedro_flwr.models.builtin import MODELS
from fedro_flwr.models.parameters import get_arrays
from fedro_flwr.training.compiled import GroupTrainer
from fedro_flwr.training.examples import Examples, Pixels, Shard
from fedro_flwr.training.local import LocalSGD, Trained, train
from fedro_flwr.training.objectives import Classification
from fedro_flwr.training.stacked import train_stacked

RULES = ("cwtm", "cwmed", "krum", "krum_nnm", "gm")
TABLE_3 = 800 * 49 * 64 * (24 * 16 + 24 * 12)  # images: half its cells have 4 clients who only lie
LR = 0.001  # small, so that rounding errors do not grow within the round
Round = Callable[[], list[Trained]]


@dataclass(frozen=True)
class Cohort:
    model: torch.nn.Module
    shards: list[Shard]
    sgd: LocalSGD

    @staticmethod
    def on(device: torch.device, model: torch.nn.Module, clients: int, sgd: LocalSGD) -> "Cohort":
        rng, size = np.random.default_rng(0), 256 * clients
        x = torch.from_numpy(rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8))
        pixels = Pixels(torch.full((3,), 1 / 64), torch.full((3,), -2.0), True, channels_last=True)
        pool = Examples(x, torch.arange(size) % 10, pixels).to(device)
        model = deepcopy(model).to(device, memory_format=torch.channels_last)
        return Cohort(model, [Shard(pool, k) for k in np.arange(size).reshape(clients, -1)], sgd)

    @property
    def keys(self) -> list[tuple[int, int]]:
        return [(1, k) for k in range(len(self.shards))]

    def loop(self) -> Round:
        w, pairs = get_arrays(self.model), [*zip(self.shards, self.keys, strict=True)]
        model = deepcopy(self.model)
        return lambda: [train(model, w, shard, self.sgd, LR, key) for shard, key in pairs]

    def stacked(self) -> Round:
        w, still = get_arrays(self.model), [None] * len(self.shards)
        return partial(train_stacked, self.model, w, self.shards, self.sgd, LR, self.keys, still)

    def compiled(self) -> Round:
        w, still = get_arrays(self.model), [None] * len(self.shards)
        return partial(self._trainer(len(self.shards)).train, w, self.shards, LR, self.keys, still)

    def streams(self) -> Round:
        """One graph for each client, side by side. It only takes the steps, and gives no result."""
        runtime = torch.get_device_module(self.shards[0].pool.y.device)
        lanes = [(self._trainer(1), runtime.Stream()) for _ in self.shards]

        def play() -> list[Trained]:
            for _ in range(self.sgd.steps):
                for trainer, stream in lanes:
                    with runtime.stream(stream):
                        trainer.take_step()
            runtime.synchronize()
            return []

        return play

    def _trainer(self, clients: int) -> GroupTrainer:
        shard = self.shards[0]
        trainer = GroupTrainer(self.model, shard.pool, clients, self.sgd.batch_of(shard), self.sgd)
        trainer.speed_up()
        return trainer


PATHS = {
    "stack=false precision=full": (Cohort.loop, False),
    "stack=false precision=mixed": (Cohort.loop, True),
    "stack=true precision=full": (Cohort.stacked, False),
    "stack=true precision=mixed": (Cohort.stacked, True),
    "stack=compiled precision=full": (Cohort.compiled, False),
    "stack=compiled precision=mixed": (Cohort.compiled, True),
    "a graph for each client, steps only": (Cohort.streams, True),
}


def training(cohort: Cohort, on_cpu: Cohort) -> Iterator[str]:
    """The error is that of the last client's update, relative to the update on the CPU."""

    w = get_arrays(on_cpu.model)

    def update(trained: Trained) -> np.ndarray:
        return np.concatenate([(x - y).ravel() for x, y in zip(trained.arrays, w, strict=True)])

    expected = update(
        train(deepcopy(on_cpu.model), w, on_cpu.shards[-1], on_cpu.sgd, LR, on_cpu.keys[-1])
    )
    images = len(cohort.shards) * cohort.sgd.steps * cohort.sgd.batch_of(cohort.shards[0])
    rates: list[float] = []
    yield "| Path | Error | Images a second | Speed-up | Hours for Table 3 |\n|---|--:|--:|--:|--:|"
    for name, (prepare, mixed) in PATHS.items():
        torch.backends.cudnn.allow_tf32 = mixed
        torch.backends.cudnn.benchmark = prepare not in (Cohort.loop, Cohort.stacked)
        try:
            play = prepare(replace(cohort, sgd=replace(cohort.sgd, mixed_precision=mixed)))
            results = play()
            error = f"{relative(update(results[-1]), expected):.0e}" if results else ""
            rates.append(rate := images / best_time(play, 3, least=2))
        except Exception as fault:
            yield f"| {name} | failed: {type(fault).__name__}: {str(fault)[:80]!r} | | | |"
            rates.append(np.nan)
            continue
        hours = TABLE_3 / rate / 3600
        yield f"| {name} | {error} | {rate:,.0f} | {rate / rates[0]:.2f}× | {hours:,.1f} |"


def rules(device: torch.device, n: int, d: int) -> Iterator[str]:
    x = np.random.default_rng(0).standard_normal((n, d), np.float32)
    there = torch.from_numpy(x).to(device)

    def apply(rule: str) -> float:
        return float(aggregate(there, rule, n // 4)[0])  # reading a value waits for the device

    read = best_time(lambda: float(there.sum()), least=3)
    yield f"| Rule, {n} × {d:,} | Error | ms | Reads | ms on the CPU |\n|---|--:|--:|--:|--:|"
    for rule in RULES:
        error = relative(aggregate(there, rule, n // 4).cpu().numpy(), aggregate(x, rule, n // 4))
        ours, host = best_time(partial(apply, rule)), best_time(partial(aggregate, x, rule, n // 4))
        yield f"| {rule} | {error:.0e} | {ours * 1e3:.2f} | {ours / read:.1f} | {host * 1e3:.2f} |"


def relative(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--model", choices=MODELS, default="resnet20")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--steps", type=int, default=49)
    args = parser.parse_args()
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU; try --device cpu --clients 4 --steps 2")
    name = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}: {args.clients} × {args.model}, batches of 64\n")

    torch.manual_seed(0)
    model = MODELS[args.model]((3, 32, 32), 10)
    sgd = LocalSGD(args.steps, 64, weight_decay=5e-4, loss=Classification().loss)
    cohorts = (Cohort.on(d, model, args.clients, sgd) for d in (args.device, torch.device("cpu")))
    for table in (training(*cohorts), *(rules(args.device, 16, d) for d in (269_722, 11_000_000))):
        for line in table:
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
