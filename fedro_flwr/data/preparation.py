"""All that lies between a user's rows and a model, besides its weights. A run stores it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from fedro_flwr.data.label import Label


class Inputs(Protocol):
    """A dataclass of plain values, whose `kind` tells it from the others."""

    @property
    def widths(self) -> tuple[int, ...]:
        """As in `Examples`."""

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        """New rows as `Examples.x`. What the user should know of them is added to `notes`."""


AnyInputs = TypeVar("AnyInputs", bound=Inputs)


@dataclass(frozen=True)
class Preparation(Generic[AnyInputs]):
    inputs: AnyInputs
    pixels: tuple[list[float], list[float]] | None  # each channel's scale and shift
    label: Label
    input_shape: tuple[int, ...]  # of what the model gets
    target_shape: tuple[int, ...]
    class_axis: int = 1  # along which the outputs score the classes
