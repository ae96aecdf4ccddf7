"""A decoded image data set."""

from typing import NamedTuple

import numpy as np

from fedro_flwr._util.draws import generator


class Images(NamedTuple):
    train_x: np.ndarray  # (N, H, W, C) bytes
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what was read, in words


def with_test_split(x: np.ndarray, y: np.ndarray, classes: tuple[str, ...]) -> Images:
    """Set a fifth of each class aside for testing: the same fifth whatever the run's seed."""
    rng, test = generator(0, "test split"), np.zeros(len(y), bool)
    for label in range(len(classes)):
        members = rng.permutation(np.flatnonzero(y == label))
        test[members[: min(len(members) - 1, -(-len(members) // 5))]] = True
    return Images(x[~test], y[~test], x[test], y[test], classes)
