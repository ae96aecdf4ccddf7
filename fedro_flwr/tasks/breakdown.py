"""What the average hides: how a model does on each class, and for each client."""

from typing import Any

import numpy as np
from torch import Tensor

from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import (
    AUROC,
    BALANCED_ACCURACY,
    LONE_RECALL,
    WORST_ACCURACY,
    WORST_RMSE,
)
from fedro_flwr.tasks.federation import Federation
from fedro_flwr.tasks.partition import by_owner


class ByClass:
    """A natural client is tested on its own rows. Any other client gets the classes' accuracies,
    in the proportions of its training examples.
    """

    def __init__(
        self, classes: int, axis: int, y: tuple[Tensor, Tensor], clients: Federation, s: Settings
    ) -> None:
        """`y` holds the training and the test labels. Outputs score the classes along `axis`."""
        train_y, test_y = (each.cpu().numpy() for each in y)
        self._classes, self._axis, self._labelled = classes, axis, test_y >= 0
        self._y, self._owners = test_y[self._labelled], clients.test_owners
        if self._owners is not None:  # An example may have a label for each of its tokens.
            self._owners = self._owners[self._labelled.nonzero()[0]]
        self._is_ranked = test_y.ndim == 1
        self._honest, self._lone = s.n - s.f, s.lone_class
        ranked = (AUROC,) if self._is_ranked and len(np.unique(self._y)) > 1 else ()
        lone = () if s.lone_class is None else (LONE_RECALL,)
        self.metrics = (*ranked, BALANCED_ACCURACY, WORST_ACCURACY, *lone)
        labels = (train_y[shard] for shard in clients.shards)
        self._counts = np.array([np.bincount(y[y >= 0], minlength=classes) for y in labels])

    @np.errstate(invalid="ignore")
    def measure(self, outputs: Tensor) -> dict[str, float]:
        right = outputs.argmax(self._axis).cpu().numpy()[self._labelled] == self._y
        self._by_class = by_class = _means(right, self._y, self._classes)
        if self._owners is not None:
            self._by_client = _means(right, self._owners, len(self._counts))
        else:
            counts = self._counts[:, tested := ~np.isnan(by_class)]
            self._by_client = np.einsum("kc,c", counts, by_class[tested]) / counts.sum(axis=1)
        worst = np.fmin.reduce(self._by_client[: self._honest])
        measured = {
            BALANCED_ACCURACY.name: float(np.nanmean(by_class)),
            WORST_ACCURACY.name: float(np.nan_to_num(worst)),
        }
        if outputs.ndim == 2:
            # Normalise each row by itself: across rows, torch's uneven rounding breaks ties.
            self._ranks = outputs.cpu().double().contiguous().log_softmax(1).T.contiguous().numpy()
        if AUROC in self.metrics:
            measured[AUROC.name] = auroc(self._ranks, self._y)
        if self._lone is not None:
            measured[LONE_RECALL.name] = float(np.nan_to_num(by_class[self._lone]))
        return measured

    def summary(self) -> dict[str, Any]:
        """Return the details of the latest measurement."""
        summary = {
            "class_counts": self._counts.tolist(),
            "class_accuracy": _for_json(self._by_class),
            "client_accuracy": _for_json(self._by_client),
        }
        if self._owners is not None and self._is_ranked:
            own = by_owner(self._owners, len(self._counts))
            areas = [auroc(self._ranks[:, rows], self._y[rows]) for rows in own]
            summary["client_auroc"] = _for_json(np.array(areas))
        return summary


class ByClient:
    """The error of a regression for each natural client. Other clients have no test rows."""

    def __init__(self, unit: float, test_y: Tensor, clients: Federation, s: Settings) -> None:
        self._unit, self._y, self._owners, self._s = unit, test_y.cpu(), clients.test_owners, s
        self.metrics = () if self._owners is None else (WORST_RMSE,)

    def measure(self, outputs: Tensor) -> dict[str, float]:
        if self._owners is None:
            return {}
        errors = self._unit * (outputs.reshape(self._y.shape).cpu().double() - self._y)
        squares = np.nan_to_num(
            errors.square().reshape(len(errors), -1).mean(1).numpy(), nan=np.inf
        )
        self._rmse = np.sqrt(_means(squares, self._owners, self._s.n))
        honest = np.nan_to_num(self._rmse[: self._s.n - self._s.f], posinf=np.inf)
        return {WORST_RMSE.name: float(honest.max())}

    def summary(self) -> dict[str, Any]:
        return {"client_rmse": _for_json(self._rmse)} if self.metrics else {}


def auroc(ranks: np.ndarray, y: np.ndarray) -> float:
    """Average the area of each class in `y` against the rest. With one class, return NaN."""

    def area(rank: np.ndarray, has: np.ndarray) -> float:
        own, others = np.sort(rank[has]), np.sort(rank[~has])
        beaten = sum(others.searchsorted(own, side).sum() for side in ("left", "right")) / 2
        return float(beaten / len(own) / len(others))

    if len(present := np.unique(y)) < 2 or np.isnan(ranks).any():
        return np.nan
    return float(np.mean([area(ranks[k], y == k) for k in present]))


@np.errstate(invalid="ignore")
def _means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return each group's mean, or NaN for a group that has no value."""
    return np.bincount(groups, values, count) / np.bincount(groups, minlength=count)


def _for_json(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]
