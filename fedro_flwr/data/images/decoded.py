"""Decoded images as a data set."""

from dataclasses import replace
from typing import cast

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.data.images.inputs import ImageInputs, pooled
from fedro_flwr.data.images.pictures import Ranges
from fedro_flwr.data.preparation import Records
from fedro_flwr.errors import UsageError, whole


def image_records(
    x: np.ndarray, y: np.ndarray, test: np.ndarray | None, classes: tuple[str, ...], ranges: Ranges
) -> Records:
    """Without a `test` mask, set a fifth of each class aside, the same fifth for every seed."""
    if test is None:
        rng, test = generator(0, "test split"), np.zeros(len(y), bool)
        for label in range(len(classes)):
            members = rng.permutation(np.flatnonzero(y == label))
            test[members[: min(len(members) - 1, -(-len(members) // 5))]] = True
    return Records(x, y, test, classes, ImageInputs(x.shape[2], x.shape[3], 1, ranges))


def shrunk(images: Records, size: int) -> Records:
    """Shrink square images to a width that divides theirs."""
    width = images.x.shape[1]
    if width % whole("data.size", size, least=1):
        raise UsageError(
            f"data.size must divide {width}, the width of these images; {size} does not"
        )
    inputs = replace(cast(ImageInputs, images.inputs), pooling=width // size)
    return images._replace(x=pooled(images.x, inputs.pooling), inputs=inputs)
