"""Time the rules beside ByzFL, ByzPy, qora-fl and Flower, and against one read of their input.

The defences against backdoors are timed beside the mean and their plain NumPy definitions.
All in float32 with f̂ = n/4, on all cores. A time is the best of repeated calls, after compiling.
"""

import argparse
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.peers import Call, contenders
from benchmarks.timing import best_time, hardware
from fedro_flwr import aggregate
from fedro_flwr.aggregators.engine.threads import spread
from tests.aggregators import definitions
from tests.aggregators.table import DEFENCES

RULES = ("cwtm", "cwmed", "krum", "krum_nnm", "gm")
PARTS = ("peers", "growth", "defences")
RESNET20 = 269_722
SHAPES = ((16, RESNET20), (16, 11_000_000), (100, RESNET20))
MORE_CLIENTS = tuple((n, RESNET20) for n in (8, 16, 17, 32, 33, 64, 65, 128, 250, 500, 1000))
LARGER_MODELS = tuple((16, 10**power) for power in range(3, 9))
CROWDS, CROWD_RULES = ((1000, 10_000), (2500, 10_000), (5000, 10_000)), ("krum", "bulyan", "caf")
DEFENCE_SHAPES = tuple((n, d) for d in (5000, RESNET20, 11_000_000) for n in (16, 100))
MOST_PLAIN_VALUES = 200_000_000  # The plain definitions make several copies of their input.
TURNS = 4
GM_ERROR = 1e-4  # of the honest rows' spread
HEAT_VALUES = 10_000_000  # more than a cache holds, and than malloc keeps for reuse


@dataclass(frozen=True)
class Race:
    """One rule on one shape. Times are in seconds."""

    shape: tuple[int, int]
    rule: str
    ours: float
    read: float
    peers: dict[str, float]

    @property
    def rival(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def speed_up(self) -> float:
        return self.peers[self.rival] / self.ours


def updates(n: int, d: int) -> np.ndarray:
    """Honest rows of variance 1 around a common drift, and n/4 rows of variance 5 around 0."""
    x = np.empty((n, d), np.float32)
    spread(lambda i: np.random.default_rng(i).standard_normal(d, np.float32, x[i]), range(n))
    x[: n // 4] *= 5**0.5
    x[n // 4 :] += 0.5
    return x


def read_time(x: np.ndarray) -> float:
    """One streaming read on all cores: the faster of NumPy's maximum and torch's sum."""
    parts = np.array_split(x.reshape(-1), 8 if x.size > 2**20 else 1)
    reads = (partial(spread, np.max, parts), torch.from_numpy(x).sum)
    return min(best_time(read, 0.2, least=3) for read in reads)


def our_time(rule: str, x: np.ndarray, budget: float) -> float:
    time.sleep(0.15)  # the peers' thread pools spin for a while after their last call
    return best_time(
        partial(aggregate, x, rule, (len(x) - 3 * (rule == "bulyan")) // 4), budget, least=2
    )


def steps_for_gm(x: np.ndarray) -> dict[str, int]:
    """The fewest iterations with which each peer's geometric median meets our tolerance."""
    fhat, median = len(x) // 4, aggregate(x, "gm")
    allowed = GM_ERROR * np.sqrt(x[fhat:].var(axis=0).sum())
    enough: dict[str, int] = {}
    for steps in range(1, 20):
        for name, call in contenders("gm", x, fhat, steps).items():
            if name not in enough and np.linalg.norm(np.asarray(call()) - median) <= allowed:
                enough[name] = steps
    return enough


def finalists(rule: str, x: np.ndarray) -> dict[str, Call]:
    """The peers that come near the fastest on some columns. The others would take minutes."""
    heat, fhat = np.ascontiguousarray(x[:, : HEAT_VALUES // len(x)]), len(x) // 4
    steps = steps_for_gm(heat) if rule == "gm" else dict.fromkeys(contenders(rule, x, fhat), 0)
    times = {name: best_time(contenders(rule, heat, fhat, k)[name]) for name, k in steps.items()}
    near = [name for name in times if times[name] < 2 * min(times.values())]
    return {name: contenders(rule, x, fhat, steps[name])[name] for name in near}


def race(shape: tuple[int, int], rules: Sequence[str]) -> Iterable[Race]:
    """The sides take turns, so that a slow spell of the machine does not decide."""
    x = updates(*shape)
    read = read_time(x)
    for rule in rules:
        calls, ours = finalists(rule, x), math.inf
        peers = dict.fromkeys(calls, math.inf)
        for _ in range(TURNS):
            peers = {name: min(peers[name], best_time(call, 0.3)) for name, call in calls.items()}
            ours = min(ours, our_time(rule, x, 0.6))
        yield Race(shape, rule, ours, read, peers)


def print_races(races: Iterable[Race]) -> None:
    heading("n", "d", "rule", "ms", "reads", "fastest peer", "its ms", "speed-up")
    for r in races:
        ours = milliseconds(r.ours), f"{r.ours / r.read:.1f}"
        theirs = r.rival, milliseconds(r.peers[r.rival])
        line(r.shape[0], f"{r.shape[1]:,}", r.rule, *ours, *theirs, f"{r.speed_up:.1f}×")


def print_growth(shapes: Iterable[tuple[int, int]], rules: Sequence[str]) -> None:
    heading("n", "d", "one read, ms", *(f"{rule}, ms" for rule in rules))
    for n, d in shapes:
        x = updates(n, d)
        times = [read_time(x), *(our_time(rule, x, 0.15) for rule in rules)]
        line(n, f"{d:,}", *map(milliseconds, times))
        del x  # before the next is made: the largest takes 6.4 GB


def defence_times(rule: str, x: np.ndarray) -> dict[str, float]:
    """The processor times of the mean, the rule and, if memory allows, its definition."""
    fhat, options = len(x) // 4, {"noise": 0.001} if rule == "flame" else {}
    calls = {"mean": partial(aggregate, x, "mean"), "ours": partial(aggregate, x, rule, fhat)}
    if x.size <= MOST_PLAIN_VALUES:
        calls["plain"] = partial(getattr(definitions, rule), x, fhat, **options)
    # The definitions' own norm never overflows, but it is far slower than what anyone would use.
    with patch.object(definitions, "norm", partial(np.linalg.norm, axis=-1)):
        timed = partial(best_time, budget=0.2, clock=time.process_time)
        turns = [{name: timed(call) for name, call in calls.items()} for _ in range(2)]
    return {name: min(turn[name] for turn in turns) for name in calls}


def print_defences(shapes: Iterable[tuple[int, int]]) -> None:
    print("\nEach rule's time over that of the mean, and its speed-up over its plain definition.")
    heading("n", "d", "mean, ms", *DEFENCES)
    for n, d in shapes:
        x = updates(n, d)
        times = [defence_times(rule, x) for rule in DEFENCES]
        mean = min(t["mean"] for t in times)
        gains = [f" ({t['plain'] / t['ours']:.1f}×)" if "plain" in t else "" for t in times]
        cells = [f"{t['ours'] / t['mean']:.1f}{gain}" for t, gain in zip(times, gains, strict=True)]
        line(n, f"{d:,}", milliseconds(mean), *cells)


def save_chart(races: Sequence[Race], path: Path) -> None:
    shapes = list(dict.fromkeys(r.shape for r in races))
    figure = Figure(figsize=(3.4 * len(shapes), 2.9), layout="constrained")
    panels = figure.subplots(1, len(shapes), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (n, d) in zip(panels, shapes, strict=True):
        here = [r for r in races if r.shape == (n, d)][::-1]
        bars = panel.barh([r.rule for r in here], [r.speed_up for r in here], 0.65, color="#2a6f97")
        labels = [
            f"{r.speed_up:.{int(r.speed_up < 10)}f}×  {milliseconds(r.ours)} ms" for r in here
        ]
        panel.bar_label(bars, labels, padding=4, fontsize=9)
        panel.set_title(f"{n} clients, {d:,} parameters", loc="left", fontsize=10)
        panel.set(xticks=[], xlim=(0, 1.55 * max(r.speed_up for r in races)))
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    title = "Speed-up over the fastest of ByzFL, ByzPy, qora-fl and Flower"
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    figure.supxlabel(f"float32, {hardware()}", x=0.01, ha="left", fontsize=8, color="#555555")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=160)


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.{2 if seconds < 1e-3 else 1 if seconds < 0.1 else 0}f}"


def heading(*names: str) -> None:
    print()
    line(*names)
    line(*["---"] * len(names))


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="one of the parts")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    parser.add_argument("--shape", nargs=2, type=int, metavar=("N", "D"), help="just this shape")
    default = Path("docs/figures/aggregation.png")
    parser.add_argument("--chart", nargs="?", type=Path, const=default, help=f"default: {default}")
    args = parser.parse_args()
    parts, packages = [args.only] if args.only else PARTS, ["numpy", "numba", "torch"]
    if "peers" in parts:
        if not all(map(find_spec, ["byzfl", "byzpy", "qora"])):
            parser.error("first: pip install --no-deps byzfl==0.0.11 byzpy==0.1.4 qora-fl==0.4.0")
        packages += ["byzfl", "byzpy", "qora-fl", "flwr"]
    print(f"{hardware()}; {', '.join(f'{name} {version(name)}' for name in packages)}")

    chosen = args.shape and [tuple(args.shape)]
    if "peers" in parts:
        races = [r for shape in chosen or SHAPES for r in race(shape, args.rules)]
        print_races(races)
        if args.chart:
            save_chart(races, args.chart)
    if "growth" in parts:
        print_growth(chosen or MORE_CLIENTS + LARGER_MODELS, args.rules)
        print_growth(chosen or CROWDS, CROWD_RULES)
    if "defences" in parts:
        print_defences(chosen or DEFENCE_SHAPES)


if __name__ == "__main__":
    main()
