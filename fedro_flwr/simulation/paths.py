"""On a GPU, the fastest way to train a round's clients that gives what the plain loop gives."""

import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from time import perf_counter
from typing import NamedTuple

import numpy as np

from fedro_flwr._util.files import StorageError, cache_folder, write_atomically
from fedro_flwr._util.flat import flatten
from fedro_flwr._util.words import show
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.simulation import hardware
from fedro_flwr.simulation.engine import LocalEngine, Order, on_path
from fedro_flwr.tasks.task import Task

Path = bool | str  # A value of the key `stack`.

WORTH_COMPILING = 120.0  # Compiling is tried if the run would take this many seconds without it.

_STEPS = 4  # The local steps in a trial.
# The largest error allowed, as a part of an update's length. Rounding stays far below it.
_TOLERANCE = {"full": 0.05, "mixed": 0.3}


class _Trial(NamedTuple):
    updates: np.ndarray
    seconds: float  # The time of one local step.


def fastest_engine(s: Settings, task: Task, earlier: Path | None = None) -> LocalEngine:
    """An engine on the path that the run took `earlier`, or else on the fastest.

    There is a choice only on a GPU. On a CPU, the model's size settles it.
    """
    if task.shards[0].pool.y.is_cpu or s.execution.stack != "auto" or s.local_epochs:
        return LocalEngine(s, task)
    return LocalEngine(s, task, _fastest(s, task) if earlier is None else earlier)


def _fastest(s: Settings, task: Task) -> Path:
    """Each path is tried once for each model and GPU. A wrong or failing one has no time."""
    file, times = cache_folder() / f"paths-{_key(s, task)}.json", dict[str, float | None]()
    with suppress(OSError, ValueError):
        times = dict(json.loads(file.read_bytes()))
    plain: _Trial | None = None
    best: Path = False
    least = float("inf")
    for path in (False, True, "compiled"):
        if path == "compiled" and least * s.local_steps * s.rounds < WORTH_COMPILING:
            break
        if show(path) not in times:
            plain = plain or _trial(on_path(s, False), task)
            times[show(path)] = (
                _time_if_right(on_path(s, path), task, plain) if path else plain.seconds
            )
            with suppress(StorageError, OSError):  # If this fails, the next run measures again.
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, json.dumps(times))
        if (seconds := times[show(path)]) is not None and seconds < least:
            best, least = path, seconds
    return best


def _time_if_right(s: Settings, task: Task, plain: _Trial) -> float | None:
    with suppress(Exception):  # A path may fail for lack of memory, or of a compiler.
        updates, seconds = _trial(s, task)
        errors = np.linalg.norm(updates - plain.updates, axis=1)
        if (errors <= _TOLERANCE[s.precision] * np.linalg.norm(plain.updates, axis=1)).all():
            return seconds
    return None


def _trial(s: Settings, task: Task) -> _Trial:
    """Time two short rounds, of which the first warms up. The model is left as it was."""
    s = replace(s, local_steps=min(_STEPS, s.local_steps), attack=NO_ATTACK)
    engine, w = LocalEngine(s, task), get_arrays(task.model, task.travelling)
    orders = [*map(Order, range(max(1, s.per_round - s.f)))]
    try:
        engine.train(1, w, orders)
        start = perf_counter()
        trained = engine.train(1, w, orders)
        seconds = (perf_counter() - start) / s.local_steps
    finally:
        set_arrays(task.model, w, task.travelling)
    if s.execution.stack and engine.notes:
        raise RuntimeError(engine.notes[0])  # The engine has fallen back to another path.
    return _Trial(np.array([flatten(each.arrays) for each in trained]) - flatten(w), seconds)


def _key(s: Settings, task: Task) -> str:
    pool = task.shards[0].pool
    model = repr(task.model), s.model.code(), pool.x.shape[1:], pool.augmented
    training = s.per_round - s.f, s.batch_size, s.precision, s.optimizer, bool(s.momentum)
    machine = (
        hardware.describe(pool.y.device)["gpu"],
        s.execution.resources.gpus,
        hardware.versions(),
    )
    return sha256(repr((model, training, machine)).encode()).hexdigest()[:16]
