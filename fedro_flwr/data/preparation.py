"""What every reader returns, and the part of it that a run stores in order to predict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from fedro_flwr.data.label import Label


class Inputs(Protocol):
    """A recipe for a model's inputs: a dataclass of plain values, with a `kind` of its own."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of one-hot inputs for each category, as in `Examples.widths`."""

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        """Turn new rows into `Examples.x`, and add any warnings for the user to `notes`."""


class Records(NamedTuple):
    """A data set that has been read, whether from images, a table or arrays."""

    x: np.ndarray  # The inputs. Images of bytes have the shape (N, H, W, C).
    y: np.ndarray  # The class numbers, or quantities with mean 0 and variance 1.
    test: np.ndarray  # The mask of the test rows.
    classes: tuple[str, ...]  # The names of the classes. Regression has none.
    inputs: Inputs  # The recipe by which `x` was made.
    notes: tuple[str, ...] = ()  # Sentences that tell the user what was read.
    jpeg: bool = False  # Whether any image came from a JPEG file, which alters the pixels.
    label: Label | None = None  # The meaning of `y`, for a table or arrays.
    clients: tuple[str, ...] = ()  # The names of the clients, if the data give any.
    # Each row's client, as an index into `clients`. A test row of no client has -1.
    owners: np.ndarray = np.zeros(0, int)


AnyInputs = TypeVar("AnyInputs", bound=Inputs)


@dataclass(frozen=True)
class Preparation(Generic[AnyInputs]):
    inputs: AnyInputs
    pixels: tuple[list[float], list[float]] | None  # Each channel's scale and shift.
    label: Label
    input_shape: tuple[int, ...]  # The shape of one input, as the model gets it.
    target_shape: tuple[int, ...]
    class_axis: int = 1  # The axis along which the outputs score the classes.
