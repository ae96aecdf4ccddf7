"""Runs gathered into the cells of a table. Only the seed is ever averaged over."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, TypeVar

from fedro_flwr.reporting.words import UNSET, rank
from fedro_flwr.store import Run

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    """One setting at each of its seeds. Where `lr` was swept, at the best of them."""

    settings: dict[str, Any]  # without the seed and a swept lr, unless these are on an axis
    runs: list[Run]  # one for each seed
    tried: list[Run]  # those at the other step sizes too

    def at(self, keys: Iterable[str]) -> tuple[Any, ...]:
        return tuple(self.settings.get(key, UNSET) for key in keys)

    @property
    def scores(self) -> list[float]:
        """Test accuracy in percent, of the seeds that have one."""
        return [100 * run.accuracy for run in self.runs if run.accuracy is not None]

    @property
    def mean(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def spread(self) -> float | None:
        return stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def best_lr(self) -> float | None:
        return None if "lr" in self.settings else self.runs[0].settings["lr"]

    @property
    def diverged(self) -> bool:
        return any(run.status == "diverged" for run in self.runs)


def gather(runs: Sequence[Run], axes: Collection[str] = ()) -> list[Cell]:
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))

    def apart_from(*merged: str) -> dict[tuple[tuple[str, Any], ...], list[Run]]:
        kept = [key for key in keys if key not in merged or key in axes]
        return group(runs, lambda run: tuple((k, plain(run.settings.get(k, UNSET))) for k in kept))

    groups = apart_from("seed", "lr")
    if len(groups) == len(by_seed := apart_from("seed")):
        groups = by_seed  # lr was not swept, though it may follow another key
    return [_best(dict(settings), tried) for settings, tried in groups.items()]


def _best(settings: dict[str, Any], tried: list[Run]) -> Cell:
    """A lucky seed must not win: only the step sizes with the most results compete."""
    by_lr = group(sorted(tried, key=_precedence), lambda run: run.settings["lr"])
    # A copied folder repeats a seed, and is no second trial.
    trials = (list({run.settings["seed"]: run for run in runs}.values()) for runs in by_lr.values())
    cells = (Cell(settings, runs, tried) for runs in trials)
    return max(cells, key=lambda cell: (len(cell.scores), cell.mean or 0))


def _precedence(run: Run) -> tuple[Any, bool]:
    return rank([run.settings["lr"], run.settings["seed"]]), run.accuracy is not None


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def plain(value: Any) -> Any:
    """A value that can be hashed and compared: lists and mappings become text."""
    if isinstance(value, list):
        return f"[{','.join(str(plain(item)) for item in value)}]"
    return json.dumps(value, sort_keys=True, default=str) if isinstance(value, dict) else value
