"""What a single run shows: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from fedro_flwr.settings import Settings
from fedro_flwr.store import Run
from fedro_flwr.store.layout import RESULT, Row


def heading(s: Settings) -> str:
    rule = "fhat=auto" if s.fhat == "auto" else f"{s.strategy.name} with fhat={s.fhat}"
    attack = f"{s.f} Byzantine ({s.attack.name})" if s.f else "none Byzantine"
    return f"{rule} on {s.data.name}: {s.n} clients, {attack}"


@contextmanager
def progress_bar(settings: Settings) -> Iterator[Callable[[list[Row]], None]]:
    """Yields the function that takes new rows."""
    print(heading(settings), flush=True)
    rounds, terminal = settings.rounds, sys.stdout.isatty()
    bar = Progress(
        TextColumn("round {task.completed}/{task.total}"),
        BarColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    tenth, task = 0, None

    def show(rows: list[Row]) -> None:
        nonlocal tenth, task
        t = int(rows[-1]["round"] or 0)
        if task is None:
            if t > 1:
                print(f"Resumed from a checkpoint; now at round {t}.", flush=True)
            task = bar.add_task("", total=rounds, completed=t)
        score = next(filter(None, map(_score, reversed(rows))), None)
        bar.update(task, completed=t, description=score)
        if not terminal and score and 10 * t // rounds > tenth:
            tenth = 10 * t // rounds
            print(f"round {t}/{rounds}  {score}", flush=True)

    if terminal:
        with bar:
            yield show
    else:
        yield show


def summary(run: Run) -> str:
    result = run.result or {}
    if run.status == "failed":
        lines = [f"cause: {result['error']} (traceback in {RESULT})"]
    else:
        lines = [f"rounds: {result['rounds']} in {result['seconds']:.1f} s"]
        if kept := sum(row["kept"] or 0 for row in run.rounds):
            lines[0] += f", of which {kept} had too few usable replies and kept the model"
        if score := _score(result):
            lines.append(score.replace(" ", ": "))
    return "\n".join([f"status: {run.status}", *lines, f"folder: {run.path}"])


def _score(row: Row) -> str | None:
    if row.get("accuracy") is not None:
        return f"accuracy {row['accuracy']:.2%}"
    return None if row.get("gap") is None else f"gap {row['gap']:.6g}"
