"""A user's parts, as release 0.1.0 took them. Stored runs name them, so they never change."""

import numpy as np
from torch import nn


def midrange(updates, fhat, shrink=1.0, context=None):
    assert context is None  # with a default, it is an option like any other
    ordered = np.sort(updates, axis=0)
    return shrink * (ordered[fhat] + ordered[-fhat - 1]) / 2


def drift(honest, *, t, speed=0.01, state=None):
    assert state is None
    return honest.mean(axis=0) + speed * t


def frozen_first(classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 2).requires_grad_(False), nn.Linear(2, classes)
    )
