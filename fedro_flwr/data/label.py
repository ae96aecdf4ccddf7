"""From a model's classes and quantities back to the user's labels and units."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedro_flwr._util.words import show


@dataclass(frozen=True)
class Label:
    classes: tuple[bool | int | float | str, ...] = ()  # Regression has no classes.
    mean: float = 0.0
    unit: float = 1.0  # The label's deviation, by which the targets were divided.
    is_date: bool = False

    @staticmethod
    def of_classes(names: Sequence[str]) -> "Label":
        """Make a label whose classes are numbers or truth values, if all the names spell such."""
        if [*names] == ["False", "True"]:
            return Label((False, True))
        for kind in (int, float):
            with suppress(ValueError):
                values = tuple(map(kind, names))
                if [*map(show, values)] == [*names] and all(abs(x) < 2**63 for x in values):
                    return Label(values)
        return Label(tuple(names))

    def quantities(self, outputs: np.ndarray) -> np.ndarray:
        values = self.mean + self.unit * outputs.astype(float)
        return (values * 86400).round().astype("datetime64[s]") if self.is_date else values


def advice_for_rows(y: np.ndarray) -> str:
    """Say what the user can do with targets that are a row for each example."""
    if not np.isin(y, (0, 1)).all():
        return "for several quantities, give a pair (train, test) and add data.task=regression"
    if (y.sum(1) == 1).all():
        return f"these are one-hot rows of {y.shape[1]}: return y.argmax(1)"
    return (
        "several yes/no labels for each example have no loss of their own here: train on one "
        "column, or fit them as numbers with a pair (train, test) and data.task=regression"
    )
