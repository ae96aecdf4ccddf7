"""Time every command and public call on a small input, and on one ten times as large.

    python -m benchmarks.width [WORD ...]

Words select the rows whose names contain them. All inputs are made up. A command is timed as a new
process, with its imports. A call is timed after a first call, as the best of those that fit in a
second. CPU time changes less than waiting time when the cores are shared, so the ratios use it. A
floor is the plainest way to do the unavoidable part of the work on the large input.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache, partial
from io import StringIO
from itertools import count, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter, process_time
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.server.strategy import FedAvg
from PIL import Image

from benchmarks.server_round import make_round
from benchmarks.timing import hardware
from fedro_flwr import aggregate, clients, lab, theory
from fedro_flwr.attacks import make_attack
from fedro_flwr.compose.app import compose, requests_of
from fedro_flwr.data.images.catalogue import folder as read_images
from fedro_flwr.data.options import TableOptions
from fedro_flwr.data.table.read import read_table
from fedro_flwr.reporting import report
from fedro_flwr.search.proposals import Tried, propose
from fedro_flwr.search.space import Space
from fedro_flwr.search.target import Target
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.journal import Journal, Outcome
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.strategies import Trust
from fedro_flwr.sweep.plan import Plan

Call = Callable[[], object]
Case = Callable[[int], Call]  # It prepares an input of the given size, and returns what to time.


class Row(NamedTuple):
    name: str
    size: int
    unit: str
    case: Case
    floor_name: str = ""
    floor: Case | None = None


def fresh() -> Path:
    return Path(mkdtemp(dir=".")).absolute()


def python(*words: object) -> Call:
    line = [sys.executable, *map(str, words)]
    return partial(subprocess.run, line, check=True, capture_output=True)


def command(name: str, *words: object) -> Call:
    return python("-m", f"fedro_flwr.{name}", *words)


def training(name: str, *words: str) -> Call:
    return command(name, *words, "device=cpu", f"out={fresh()}")


def read_files(folder: Path, pattern: str) -> Call:
    return lambda: [file.read_bytes() for file in folder.glob(pattern)]


@cache
def trained(*words: str) -> Path:
    lab.run(*words, rounds=2, device="cpu", out=(out := fresh()))
    return out


@cache
def stored(cells: int, rounds: int = 200) -> Path:
    """A sweep whose cells repeat a real run's rounds with noise. Over 48 cells, seeds are added."""
    out, run, base = fresh(), Run.open(trained()), compose()
    grid = product(range(cells), (1.0, 0.1, 10.0), (4, 5, 3, 6, 2, 7, 1, 0), (4, 2))
    for k, (seed, alpha, fhat, f) in enumerate(islice(grid, cells)):
        settings = replace(base, seed=seed, alpha=alpha, fhat=fhat, f=f, rounds=rounds)
        noise = np.random.default_rng(k).uniform(0.9, 1, rounds + 1).tolist()
        rows = [
            {key: x * noise[t] if isinstance(x, float) else x for key, x in last.items()}
            | {"round": t}
            for t, last in enumerate([run.rounds[0], *[run.rounds[-1]] * rounds])
        ]
        result = dict(run.result or {}) | {"rounds": rounds, "accuracy": rows[-1]["accuracy"]}
        with RunFolder.claim(out / cell_name(settings.identity()), settings) as folder:
            folder.record(Progress(rows, run.metrics, result=result))
    return out


def one_run(rounds: int) -> Path:
    return next(stored(1, rounds).glob("*/config.yaml")).parent


def plan(cells: int) -> Call:
    words = ["fhat=range(0,8)", "f=0,4", f"seed=range({cells // 16})"]
    return lambda: Plan.of(fresh(), (each.settings for each in requests_of(words, {})[0]))


def server_round(d: int, kind: Any = Trust, **options: Any) -> Any:
    """One round of ten sites. The strategy is the result's `args[0]`."""
    w, *models = (ndarrays_to_parameters([row]) for row in updates(d)[:11])
    replies = (
        FitRes(Status(Code.OK, ""), x, 9, {"loss": k / 9, "accuracy": 0.5})
        for k, x in enumerate(models)
    )
    results = [(SimpleNamespace(cid=str(k)), reply) for k, reply in enumerate(replies)]
    strategy, rounds = kind(initial_parameters=w, **options), count(1)
    return partial(lambda s: s.aggregate_fit(next(rounds), results, []), strategy)


def many_sites(sites: int) -> Call:
    """One round of `Trust`, on replies that are shaped like a small MLP."""
    round_ = make_round([(64, 196), (64,), (64, 64), (64,), (10, 64), (10,)], sites)
    return round_.call(Trust(initial_parameters=round_.w), sites)


@cache
def served(rounds: int) -> Path:
    """A server's folder with 20 real rounds, whose ledger repeats the last of them."""
    play = server_round(1000, folder=(out := fresh()))
    for _ in range(20):
        play()
    play.args[0].close()
    last = json.loads((out / "ledger.jsonl").read_text().splitlines()[-1])
    lines = (json.dumps(last | {"round": t}) + "\n" for t in range(1, rounds + 1))
    (out / "ledger.jsonl").write_text("".join(lines))
    return out


def roll_back(rounds: int) -> Call:
    def call() -> None:
        strategy = Trust(folder=served(rounds + 1))  # The reports keep a folder of their own.
        strategy.rollback(strategy.saved_rounds[0])
        strategy.close()

    return call


def parse_ledger(rounds: int) -> Call:
    return lambda: [*map(json.loads, (served(rounds) / "ledger.jsonl").read_bytes().splitlines())]


@cache
def table(rows: int) -> Path:
    rng, file = np.random.default_rng(0), fresh() / "table.csv"
    frame = pd.DataFrame(rng.normal(size=(rows, 15)).round(5)).add_prefix("x")
    for k in range(4):
        frame[f"kind{k}"] = rng.choice(["red", "green", "blue", ""], rows)
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1000, size=rows)
    frame["y"] = np.where(frame.x0 + rng.normal(size=rows) > 0, "ill", "well")
    frame.to_csv(file, index=False)
    return file


@cache
def images(number: int) -> Path:
    """Smooth JPEG files of 256 by 192 pixels, in four classes."""
    rng, out = np.random.default_rng(0), fresh()
    for k in range(number):
        (folder := out / f"class{k % 4}").mkdir(exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
        coarse.resize((256, 192), Image.Resampling.BILINEAR).save(folder / f"{k}.jpg")
    return out


def first_read(number: int) -> Call:
    def call() -> None:
        os.utime(next(images(number).glob("*/*")))  # A file's new time makes the cache miss.
        read_images(images(number))

    return call


def decode(number: int) -> Call:
    return lambda: [Image.open(file).load() for file in images(number).glob("*/*")]


def parse_table(rows: int) -> Call:
    return partial(pd.read_csv, table(rows))


def table_model() -> Path:
    return trained("data=table", f"data.root={table(2000)}", "data.label=y")


def image_model() -> Path:
    return trained("data=folder", f"data.root={images(300)}", "model=mlp")


def proposal(trials: int) -> Call:
    """The last three proposals of a search, of which one is drawn afresh."""
    space, rng = Space.of(Target.of(compose()), 10), np.random.default_rng(0)
    points = [space.openings[k % 9] | {"reach": rng.uniform(0.3, 10)} for k in range(trials)]
    history = [Tried(point, rng.random(), rng.random()) for point in points]
    return lambda: [propose(space, history[:k], points[:k], 0) for k in range(trials - 3, trials)]


def journal(runs: int) -> Call:
    base = compose()
    grid = [replace(base, seed=k) for k in range(runs)]

    def call() -> None:
        with Journal.claim(fresh(), base, overwrite=False) as book:
            for settings in grid:
                book.points.append(dict.fromkeys("abcdefghij", 0.5))
                book.record(settings, Outcome("finished", 0.5, 0.5))

    return call


@cache
def updates(d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((16, d), np.float32)


def mean(d: int) -> Call:
    return partial(updates(d).mean, 0)


def client(kind: Any, method: str, examples: int, **options: Any) -> Call:
    model = torch.nn.Sequential(torch.nn.Linear(784, 100), torch.nn.ReLU(), torch.nn.Linear(100, 9))
    data = torch.randn(examples, 784), torch.randint(9, (examples,))
    w = [each.numpy().copy() for each in model.state_dict().values()]
    return lambda: getattr(kind(model, data, **options), method)(w, {})


def collude(d: int) -> Call:
    coalition, (w, *honest) = clients.Coalition("alie"), ([row] for row in updates(d)[:13])

    def call() -> None:
        coalition.observe(1, w, honest, range(4))
        clients.ColludingClient(coalition, 0).fit(w, {})

    return call


def rows() -> Iterator[Row]:
    def importing(modules: str) -> tuple[str, Case]:
        return f"importing {modules}", lambda _: python("-c", f"import {modules}")

    drawing, learning = importing("pandas, matplotlib.figure"), importing("torch, pandas")
    files = "reading the files", lambda k: read_files(stored(k), "*/*")
    pillow, pandas, numpy = ("Pillow", decode), ("`read_csv`", parse_table), ("`mean`", mean)
    sweep, small = ["-m", "rounds=2", "fhat=4,5", "f=0,4"], ["n=3", "f=1", "fhat=1", "rounds=2"]
    # fmt: off
    yield Row("run command", 20, "rounds", lambda k: training("run", f"rounds={k}"), *learning)
    yield Row("sweep command", 4, "cells",
              lambda k: training("run", *sweep, f"seed=range({k // 4})"))
    yield Row("redteam command", 4, "trials", lambda k: training("redteam", *small, f"trials={k}"))
    yield Row("report command, short sweep", 4, "cells",
              lambda k: command("report", stored(k, 2)), *drawing)
    yield Row("predict command, table", 10_000, "rows",
              lambda k: command("predict", table_model(), table(k)), *learning)
    yield Row("advise command", 100, "clients",
              lambda k: command("advise", f"n={k}", f"f={k // 10}"), *importing("numpy"))
    yield Row("report, run", 200, "rounds", lambda k: partial(report, one_run(k)))
    yield Row("report, sweep", 48, "cells", lambda k: partial(report, stored(k)))
    yield Row("report, server", 200, "rounds",
              lambda k: partial(report, served(k)), "`json.loads`", parse_ledger)
    yield Row("lab.run", 20, "rounds", lambda k: partial(lab.run, rounds=k, device="cpu"))
    yield Row("lab.load", 48, "cells", lambda k: partial(lab.load, stored(k)), *files)
    yield Row("lab.load_run", 200, "rounds", lambda k: partial(lab.load_run, one_run(k)))
    yield Row("predict, table", 10_000, "rows",
              lambda k: partial(lab.load_run(table_model()).predict, table(k)), *pandas)
    yield Row("predict, images", 300, "images",
              lambda k: partial(lab.load_run(image_model()).predict, images(k)), *pillow)
    yield Row("first read, table", 10_000, "rows",
              lambda k: partial(read_table, table(k), TableOptions(label="y")), *pandas)
    yield Row("first read, images", 300, "images", first_read, *pillow)
    yield Row("compose and plan", 48, "cells", plan)
    yield Row("red team, three proposals", 40, "trials", proposal)
    yield Row("red team, journal", 100, "runs", journal)
    yield Row("server, a round of Trust", 100_000, "weights",
              server_round, "FedAvg", partial(server_round, kind=FedAvg))
    yield Row("server, Trust on many sites", 100, "sites", many_sites)
    yield Row("server, open and roll back", 200, "rounds", roll_back)
    yield Row("advise, sampled", 100, "clients",
              lambda k: partial(theory.advise, n=k, f=k // 10, sample=k // 5, rounds=500))
    yield Row("audit", 200, "trials", lambda k: partial(theory.audit, "cwtm", 16, 4, 4, trials=k))
    yield Row("empirical_kappa", 100_000, "weights",
              lambda k: partial(theory.empirical_kappa, updates(k), updates(k)[0], f=4), *numpy)
    yield Row("kappa_bounds", 16, "clients",
              lambda k: partial(theory.kappa_bounds, "krum_nnm", n=k, f=k // 4, fhat=k // 4))
    yield Row("aggregate, cwtm", 100_000, "weights",
              lambda k: partial(aggregate, updates(k), "cwtm", 4), *numpy)
    yield Row("make_attack, alie", 100_000, "weights",
              lambda k: lambda: make_attack("alie")(updates(k)[:12], f=4), *numpy)
    yield Row("HonestClient.fit", 3000, "examples", partial(client, clients.HonestClient, "fit"))
    yield Row("HonestClient.evaluate", 3000, "examples",
              partial(client, clients.HonestClient, "evaluate"))
    yield Row("LabelFlipClient.fit", 3000, "examples",
              partial(client, clients.LabelFlipClient, "fit", classes=9))
    yield Row("GaussianClient.fit", 100_000, "weights",
              lambda k: partial(clients.GaussianClient().fit, [updates(k)[0]], {}))
    yield Row("ColludingClient.fit, alie", 100_000, "weights", collude, *numpy)
    # fmt: on


class Time(NamedTuple):
    cpu: float  # This includes the child processes that were waited for, but not Ray's actors.
    wall: float

    def __str__(self) -> str:
        return " | ".join(f"{1e3 * x:,.{2 if x < 0.01 else 0}f}" for x in (self.wall, self.cpu))


def once(call: Call) -> Time:
    def now() -> np.ndarray:
        return np.array([process_time() + sum(os.times()[2:4]), perf_counter()])

    start = now()
    call()
    return Time(*now() - start)


def best(call: Call) -> Time:
    times, deadline = [once(call)], perf_counter() + 1
    # A call that takes seconds is not repeated.
    while times[0].wall < 2 and perf_counter() < deadline and len(times) < 20:
        times.append(once(call))
    return Time(*np.min(times, axis=0))


@contextmanager
def quietly() -> Iterator[None]:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        yield


def measure(row: Row) -> str:
    with quietly():
        if "command" not in row.name:
            row.case(row.size)()  # This call pays for the imports and the compiling.
        small, large = (best(row.case(row.size * k)) for k in (1, 10))
        floor = row.floor and best(row.floor(row.size * 10))
    over = f"{large.cpu / floor.cpu:.1f}× {row.floor_name}" if floor else ""
    cells = row.name, f"{row.size:,} {row.unit}", small, large, f"{large.cpu / small.cpu:.1f}", over
    return f"| {' | '.join(map(str, cells))} |"


def main(words: list[str]) -> None:
    chosen = [row for row in rows() if not words or any(word in row.name for word in words)]
    if not chosen:
        raise SystemExit(f"no row has such a name: {'; '.join(row.name for row in rows())}")
    logging.getLogger("flwr").setLevel(logging.ERROR)
    print(hardware(), end="\n\n")
    print("| Row | Small input | ms | CPU ms | Tenfold, ms | CPU ms | Ratio | Over the floor |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["FEDRO_CACHE"] = scratch
        for row in chosen:
            print(measure(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
