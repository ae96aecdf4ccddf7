"""On a GPU, the fastest way to train a round's clients that gives what the plain loop gives."""

import gc
import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from hashlib import sha256
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch

from fedro_flwr._util.files import StorageError, cache_folder, write_atomically
from fedro_flwr._util.flat import flatten
from fedro_flwr._util.locks import held
from fedro_flwr._util.words import show
from fedro_flwr.models.parameters import get_arrays, set_arrays
from fedro_flwr.settings import NO_ATTACK, Settings
from fedro_flwr.simulation import hardware
from fedro_flwr.simulation.engine import LocalEngine, Order, on_path
from fedro_flwr.simulation.stacking import cause_of
from fedro_flwr.tasks.task import Task

Path = bool | str  # A value of the key `stack`.

WORTH_COMPILING = 120.0  # Compiling is tried if the run would take this many seconds without it.

_STEPS = 4  # The local steps in a trial.
# The largest error allowed, as a part of an update's length. Rounding stays far below it.
_TOLERANCE = {"full": 0.05, "mixed": 0.3}


class _Trial(NamedTuple):
    updates: np.ndarray
    seconds: float  # The time of one local step.


class _Unfit(Exception):
    """A path gave other updates than the plain loop, or gave way to another path."""


def fastest_engine(s: Settings, task: Task, earlier: Path | None = None) -> LocalEngine:
    """An engine on the path that the run took `earlier`, or else on the fastest.

    There is a choice only on a GPU. On a CPU, the model's size settles it.
    """
    can_stack = s.has_plain_clients and not s.local_epochs
    if task.shards[0].pool.y.is_cpu or s.execution.stack != "auto" or not can_stack:
        return LocalEngine(s, task)
    if earlier is not None:
        return LocalEngine(s, task, earlier)
    with ExitStack() as stack:
        # Trials on one card take turns, or they would spoil each other's times and memory.
        card = torch.cuda.get_device_properties(task.shards[0].pool.y.device).uuid
        with suppress(OSError):  # A cache that cannot be written must not stop the run.
            cache_folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(held(cache_folder() / f"trial-{card}.lock"))
        path, failures = _fastest(s, task)
    return LocalEngine(s, task, path, failures)


def _fastest(s: Settings, task: Task) -> tuple[Path, tuple[str, ...]]:
    """The fastest path, and why others failed. A failure may pass, so only times are cached."""
    file, times = cache_folder() / f"paths-{_key(s, task)}.json", dict[str, float]()
    with suppress(OSError, ValueError, TypeError):
        times = {k: float(v) for k, v in dict(json.loads(file.read_bytes())).items() if v}
    plain = cache(lambda: _trial(on_path(s, False), task))
    best: Path = False
    least, failures = float("inf"), list[str]()
    for path in (False, True) if s.model.custom else (False, True, "compiled"):
        if path == "compiled" and least * s.local_steps * s.rounds < WORTH_COMPILING:
            break
        if (name := show(path)) not in times:
            reference = plain()
            try:
                times[name] = _time(on_path(s, path), task, reference)
            except Exception as error:  # A path may fail for lack of memory, or of a compiler.
                why = error if isinstance(error, _Unfit) else cause_of(error.__cause__ or error)
                failures.append(f"stack={name} failed its trial ({why})")
                continue
            with suppress(StorageError):  # If this fails, the next run measures again.
                write_atomically(file, json.dumps(times))
        if times[name] < least:
            best, least = path, times[name]
    if plain.cache_info().misses:  # The card's other actors may need the trials' memory.
        gc.collect()
        torch.cuda.empty_cache()
    return best, tuple(failures)


@np.errstate(all="ignore")
def _time(s: Settings, task: Task, plain: _Trial) -> float:
    """The seconds of a local step on this path. Raises unless it gives the plain loop's updates."""
    if not s.execution.stack:
        return plain.seconds
    if not np.isfinite(lengths := np.linalg.norm(plain.updates, axis=1)).all():
        raise _Unfit("the training diverges, so nothing can be compared; lower lr")
    updates, seconds = _trial(s, task)
    errors = np.linalg.norm(updates - plain.updates, axis=1)
    if not (errors <= _TOLERANCE[s.precision] * lengths).all():
        raise _Unfit("its updates differ from those of stack=false, as they may if lr is too high")
    return seconds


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
        # The engine has fallen back to another path. Its note gives the cause after a colon.
        raise _Unfit(engine.notes[0].partition(": ")[2])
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
