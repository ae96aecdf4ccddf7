"""What the average hides: how a model does on each class, and for each client."""

from typing import Any, NamedTuple

import numpy as np

from fedro_flwr.settings.metrics import (
    AUROC,
    BALANCED_ACCURACY,
    LONE_RECALL,
    WORST_ACCURACY,
    WORST_RMSE,
)
from fedro_flwr.tasks.federation import Federation
from fedro_flwr.tasks.partition import by_owner


class Tested(NamedTuple):
    scores: np.ndarray  # for each target, whether it was predicted, or its squared error
    ranks: np.ndarray | None  # for each class, how likely each example is to have it


class ByClass:
    """A natural client is tested on its own rows. Any other gets the classes' accuracies, in the
    proportions of its training examples.
    """

    def __init__(
        self,
        classes: tuple[str, ...],
        train_y: np.ndarray,
        test_y: np.ndarray,
        clients: Federation,
        lone_class: int | None = None,
    ) -> None:
        self._lone = lone_class
        lone = () if lone_class is None else (LONE_RECALL,)
        self._classes, self._labelled = classes, test_y >= 0
        self._y, self._owners = test_y[self._labelled], clients.test_owners
        ranked = (AUROC,) if test_y.ndim == 1 and len(np.unique(self._y)) > 1 else ()
        self.metrics = (*ranked, BALANCED_ACCURACY, WORST_ACCURACY, *lone)
        labels = (train_y[shard] for shard in clients.shards)
        self._counts = np.array([np.bincount(y[y >= 0], minlength=len(classes)) for y in labels])

    def measure(self, tested: Tested, honest: int) -> dict[str, float]:
        by_class, by_client = self._accuracies(tested.scores)
        measured = {
            BALANCED_ACCURACY.name: float(np.nanmean(by_class)),
            WORST_ACCURACY.name: float(np.nan_to_num(np.fmin.reduce(by_client[:honest]))),
        }
        if AUROC in self.metrics and tested.ranks is not None:
            measured[AUROC.name] = auroc(tested.ranks, self._y)
        if self._lone is not None:
            measured[LONE_RECALL.name] = float(np.nan_to_num(by_class[self._lone]))
        return measured

    def summary(self, tested: Tested) -> dict[str, Any]:
        by_class, by_client = self._accuracies(tested.scores)
        summary = {
            "classes": list(self._classes),
            "class_counts": self._counts.tolist(),
            "class_accuracy": _plain(by_class),
            "client_accuracy": _plain(by_client),
        }
        if self._owners is not None and tested.ranks is not None:
            own = by_owner(self._owners, len(self._counts))
            areas = [auroc(tested.ranks[:, rows], self._y[rows]) for rows in own]
            summary["client_auroc"] = _plain(np.array(areas))
        return summary

    @np.errstate(invalid="ignore")
    def _accuracies(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_class = _means(right[self._labelled], self._y, len(self._classes))
        if self._owners is not None:
            return by_class, _means(right, self._owners, len(self._counts))
        counts = self._counts[:, tested := ~np.isnan(by_class)]
        return by_class, np.einsum("kc,c", counts, by_class[tested]) / counts.sum(axis=1)


class ByClient:
    """For regression. Only natural clients have test rows of their own."""

    def __init__(self, clients: Federation) -> None:
        self._owners, self._n = clients.test_owners, len(clients.shards)
        self.metrics = () if self._owners is None else (WORST_RMSE,)

    def measure(self, tested: Tested, honest: int) -> dict[str, float]:
        errors = np.nan_to_num(self._rmse(tested.scores)[:honest], posinf=np.inf)
        return {metric.name: float(errors.max()) for metric in self.metrics}

    def summary(self, tested: Tested) -> dict[str, Any]:
        return {"client_rmse": _plain(self._rmse(tested.scores))} if self.metrics else {}

    def _rmse(self, squares: np.ndarray) -> np.ndarray:
        if self._owners is None:
            return np.full(self._n, np.nan)
        return np.sqrt(_means(np.nan_to_num(squares, nan=np.inf), self._owners, self._n))


def auroc(ranks: np.ndarray, y: np.ndarray) -> float:
    """The mean over the classes in `y`, each against the rest. NaN unless there are two."""

    def area(rank: np.ndarray, has: np.ndarray) -> float:
        own, others = np.sort(rank[has]), np.sort(rank[~has])
        beaten = sum(others.searchsorted(own, side).sum() for side in ("left", "right")) / 2
        return float(beaten / len(own) / len(others))

    if len(present := np.unique(y)) < 2 or np.isnan(ranks).any():
        return np.nan
    return float(np.mean([area(ranks[k], y == k) for k in present]))


@np.errstate(invalid="ignore")
def _means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """NaN for a group that has no value."""
    return np.bincount(groups, values, count) / np.bincount(groups, minlength=count)


def _plain(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
