"""A user's parts. Stored runs name them and hold digests of their code, so they never change."""

import numpy as np
from torch import nn


def midrange(updates, fhat, shrink=1.0):
    ordered = np.sort(updates, axis=0)
    return shrink * (ordered[fhat] + ordered[-fhat - 1]) / 2


def smoothed(updates, fhat, context):
    update = (np.median(updates, axis=0) + (context.state or {}).get("last", 0)) / 2
    return update, {"last": update}


def drift(honest, *, t, speed=0.01):
    return honest.mean(axis=0) + speed * t


def frozen_first(classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 2).requires_grad_(False), nn.Linear(2, classes)
    )
