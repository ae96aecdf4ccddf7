"""A decoded image data set."""

from typing import NamedTuple

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr.data.images.pictures import Ranges
from fedro_flwr.errors import UsageError, whole

CHANNELS = (1, 3, 4)  # by which an array's axis of colours is known


class Images(NamedTuple):
    train_x: np.ndarray  # (N, H, W, C) bytes
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what was read, in words
    ranges: Ranges | None = None  # by which deep images became bytes
    pooling: int = 1  # how many of the files' pixels lie along each side of one of these
    jpeg: bool = False  # Whether any came from a JPEG file, which alters the pixels.


def with_test_split(x: np.ndarray, y: np.ndarray, classes: tuple[str, ...]) -> Images:
    """Set a fifth of each class aside for testing: the same fifth whatever the run's seed."""
    rng, test = generator(0, "test split"), np.zeros(len(y), bool)
    for label in range(len(classes)):
        members = rng.permutation(np.flatnonzero(y == label))
        test[members[: min(len(members) - 1, -(-len(members) // 5))]] = True
    return Images(x[~test], y[~test], x[test], y[test], classes)


def shrunk(images: Images, size: int) -> Images:
    """Square images at a fraction of their width, each pixel the mean of those that it replaces."""
    width = images.train_x.shape[1]
    if width % whole("data.size", size, least=1):
        raise UsageError(
            f"data.size must divide {width}, the width of these images; {size} does not"
        )
    train, test = (pooled(x, width // size) for x in (images.train_x, images.test_x))
    return images._replace(train_x=train, test_x=test, pooling=width // size)


def pooled(x: np.ndarray, factor: int) -> np.ndarray:
    if factor == 1:
        return x
    size = x.shape[1] // factor
    blocks = x.reshape(len(x), size, factor, size, factor, -1)
    return blocks.mean(axis=2, dtype=np.float32).mean(axis=3).round().astype(np.uint8)
