"""What the average hides: how a model does on each class, and for each client."""

from typing import Any

import numpy as np

from fedro_flwr.settings.metrics import BALANCED_ACCURACY, LONE_RECALL, WORST_ACCURACY, WORST_RMSE
from fedro_flwr.tasks.federation import Federation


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
        self.metrics = (BALANCED_ACCURACY, WORST_ACCURACY, *lone)
        self._classes, self._labelled = classes, test_y >= 0
        self._y, self._owners = test_y[self._labelled], clients.test_owners
        labels = (train_y[shard] for shard in clients.shards)
        self._counts = np.array([np.bincount(y[y >= 0], minlength=len(classes)) for y in labels])

    def measure(self, right: np.ndarray, honest: int) -> dict[str, float]:
        by_class, by_client = self._accuracies(right)
        measured = {
            BALANCED_ACCURACY.name: float(np.nanmean(by_class)),
            WORST_ACCURACY.name: float(np.nan_to_num(np.fmin.reduce(by_client[:honest]))),
        }
        if self._lone is not None:
            measured[LONE_RECALL.name] = float(np.nan_to_num(by_class[self._lone]))
        return measured

    def summary(self, right: np.ndarray) -> dict[str, Any]:
        by_class, by_client = self._accuracies(right)
        return {
            "classes": list(self._classes),
            "class_counts": self._counts.tolist(),
            "class_accuracy": _plain(by_class),
            "client_accuracy": _plain(by_client),
        }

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

    def measure(self, squares: np.ndarray, honest: int) -> dict[str, float]:
        errors = np.nan_to_num(self._rmse(squares)[:honest], posinf=np.inf)
        return {metric.name: float(errors.max()) for metric in self.metrics}

    def summary(self, squares: np.ndarray) -> dict[str, Any]:
        return {"client_rmse": _plain(self._rmse(squares))} if self.metrics else {}

    def _rmse(self, squares: np.ndarray) -> np.ndarray:
        if self._owners is None:
            return np.full(self._n, np.nan)
        return np.sqrt(_means(np.nan_to_num(squares, nan=np.inf), self._owners, self._n))


@np.errstate(invalid="ignore")
def _means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """NaN for a group that has no value."""
    return np.bincount(groups, values, count) / np.bincount(groups, minlength=count)


def _plain(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
