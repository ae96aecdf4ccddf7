"""Parts of a model, told apart by the shapes of their arrays."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from fedro_flwr._util.flat import Layer

Place: TypeAlias = Literal["all", "first", "inner", "last", "normalised", "vectors"]


def mask(place: Place, layers: Sequence[Layer]) -> np.ndarray:
    """A mask of the place's coordinates, or of all coordinates if the model has no such place."""
    chosen = np.zeros(layers[-1].span.stop, bool)
    for layer in _arrays(place, layers) or layers:
        chosen[layer.span] = True
    return chosen


def _arrays(place: Place, layers: Sequence[Layer]) -> Sequence[Layer]:
    blocks: list[list[Layer]] = []  # A block is a matrix or kernel and the vectors that follow it.
    for layer in layers:
        if len(layer.shape) > 1 or not blocks:
            blocks.append([])
        blocks[-1].append(layer)
    match place:
        case "vectors":
            return [layer for layer in layers if len(layer.shape) < 2]
        case "normalised":
            blocks = [block for block in blocks if len(block) > 2]
        case "first" | "inner" | "last":
            blocks = {"first": blocks[:1], "inner": blocks[1:-1], "last": blocks[-1:]}[place]
        case "all":
            return layers
    # A normalisation has two or four vectors. If their number is odd, the first is a bias.
    return [layer for block in blocks for layer in block[: 2 - len(block) % 2]]
