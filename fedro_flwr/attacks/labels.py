"""The wrong labels that attackers train on."""

import numpy as np

from fedro_flwr.errors import UsageError


def flipped(labels: np.ndarray, classes: int) -> np.ndarray:
    """The classes in reverse order. A negative label marks padding, and stays."""
    if not classes:
        raise UsageError("this attack trains on flipped labels, and these data have no classes")
    return np.where(labels < 0, labels, classes - 1 - labels)
