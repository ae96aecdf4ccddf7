"""A user's rules, attacks, data and models, which the tests name by import path."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedro_flwr.attacks.contract import Attack


def counting(updates, fhat, context):
    """Counts each client's rounds, and gives a newcomer less say."""
    state = context.state or {"rounds": np.zeros(16, int), "last": 0}
    assert context.t == state["last"] + 1
    clients = [*map(int, context.ids)]
    state["rounds"][clients] += 1
    return np.average(updates, 0, state["rounds"][clients]), state | {"last": context.t}


def plain_mean(updates, fhat, context):
    return updates.mean(axis=0)


def least_loss(updates, fhat, context):
    return min(updates, key=context.loss)


def drifting(honest, *, rng, state):
    direction = rng.normal(0, 0.01, honest.shape[1]) if state is None else 2 * state["direction"]
    return honest.mean(axis=0) + direction, {"direction": direction}


@dataclass(frozen=True)
class Stamp(Attack):
    """Teaches the model to answer `target` wherever the first row of pixels is white."""

    target: int = 0
    trains = True

    def poison(self, data):
        x, y, own = data.x.copy(), data.y.copy(), np.concatenate(data.shards)
        x[own, 0], y[own] = 16, self.target
        return data._replace(x=x, y=y)

    def craft(self, view, state):
        return list(view.own), state

    def measure(self, trial):
        x = trial.x.copy()
        x[:, 0] = 16
        return {"stamped": (trial.outputs(x).argmax(1) == self.target).mean()}


@dataclass(frozen=True)
class Negating(Attack):
    """Sends -w. For an array without dimensions, that is a NumPy scalar."""

    how: str = "copy"

    def craft(self, view, state):
        if self.how == "in place":
            view.w[0] *= -1
        model = [-x * 1j if self.how == "complex" else -x for x in view.w]
        return [model] * len(view.members), state


def counting_batches(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.BatchNorm1d(classes))


def partly_frozen(classes):
    first = nn.Linear(64, 16).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), nn.Linear(16, classes))


class Teacher(nn.Module):
    """From its `start`th call on, a frozen parameter follows a trained one."""

    def __init__(self, start=0):
        super().__init__()
        self.fixed, self.student = nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 10)
        self.average, self.wait = nn.Parameter(self.student.bias.detach().clone(), False), start

    def forward(self, x):
        self.wait -= self.training
        if self.training and self.wait < 0:
            self.average.data.lerp_(self.student.bias.data, 0.5)
        return self.student(self.fixed(x.flatten(1))) + self.average


def in_dtype(classes, dtype):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes)).to(getattr(torch, dtype))


def _halves(x, y):
    return (x[::2], y[::2]), (x[1::2], y[1::2])


def tokens(length=6):
    """Each token's label is the token modulo 3, and each last token is padding."""
    x = np.random.default_rng(0).integers(12, size=(400, length))
    return _halves(x, np.where(np.arange(length) == length - 1, -100, x % 3))


def tagger(classes):
    return nn.Embedding(12, classes)


def quantities(dtype="int64"):
    x = np.random.default_rng(0).integers(-3, 4, size=(400, 2))
    y = x @ [2, -1]
    return _halves(x.astype(float), y + 0.5 if dtype == "fraction" else y.astype(dtype))


def labelled(kind):
    y = np.arange(400) % 2
    kinds = {"signs": 2 * y - 1, "floats": 1.0 * y, "rows": np.eye(2, dtype=int)[y], "high": y + 47}
    return _halves(np.ones((400, 2)), (kinds | {"float_rows": np.eye(2)[y], "low": y + 1})[kind])


def line():
    return nn.Linear(2, 1)
