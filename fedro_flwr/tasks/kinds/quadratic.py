"""The scalar problems on which the paper proves Theorems 3 and 4, in float64."""

from dataclasses import replace
from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn

from fedro_flwr.errors import UsageError, finite, positive
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric
from fedro_flwr.tasks.needs import Needs
from fedro_flwr.tasks.task import Task
from fedro_flwr.training.examples import Examples, Shard


def check(settings: Settings, needs: Needs) -> Settings:
    if needs.held_out and settings.validation_size:
        raise UsageError(
            "data=quadratic has no validation set, which this rule, attack or partition needs; "
            "for trust, add validation_size=0"
        )
    if needs.classes:
        raise UsageError(f"data=quadratic has no labels, which attack={settings.attack.name} needs")
    if settings.local_epochs:
        raise UsageError("data=quadratic has no examples to pass over; set local_steps=")
    data = settings.data.checked("data", Quadratic, ("n", "f", "fhat"))
    idle = "model", "partition", "partition_options", "sizes", "alpha", "precision", "attacker_data"
    s = replace(settings, data=data)
    return s.ignoring(
        *idle, "examples", "lone_class", "lone_images", "copies", batch_size=None, weights="equal"
    )


def build(settings: Settings, needs: Needs, device: torch.device) -> Task:
    return Quadratic(settings.n, settings.f, settings.estimate or 0, **settings.data.options)


class Quadratic(Task):
    """Client k minimises L (w - a_k)² / 2, where a_k = -a for the first f̂ clients and 0 otherwise.

    This is equation 13 with w rescaled so that L = μ can be chosen. a makes the heterogeneity of
    Assumption 3 exactly G. With G = 0 and L = 1 it is the problem of Theorem 3.
    """

    metrics = (Metric("gap", "gap"), Metric("grad_sq", "squared gradient"), Metric("w", "w"))

    def __init__(
        self, n: int, f: int, fhat: int, *, G: float = 1.0, L: float = 1.0, w0: float = 1.0
    ) -> None:
        self.L = positive("data.L", L)
        if G and not 0 < fhat < n - f:
            raise UsageError("data=quadratic needs fhat of at least 1, or else data.G=0")
        targets = torch.zeros(n, dtype=torch.float64)
        if G:
            targets[:fhat] = -positive("data.G", G) * (n - f) / (L * sqrt(fhat * (n - f - fhat)))
        self.optimum = float(targets[: n - f].mean())
        self.model = self._scalar = _Scalar(finite("data.w0", w0))
        pool = Examples(torch.zeros_like(targets), targets)
        self.shards = [Shard(pool, np.array([k])) for k in range(n)]

    def loss(self, w: Tensor, a: Tensor, /) -> Tensor:
        return self.L / 2 * ((w - a) ** 2).mean()

    def evaluate(self) -> dict[str, float]:
        w = self._scalar.w.item()
        gradient = self.L * (w - self.optimum)
        return {"w": w, "grad_sq": gradient * gradient, "gap": gradient * gradient / (2 * self.L)}


class _Scalar(nn.Module):
    def __init__(self, w0: float) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.tensor([w0], dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.w + x
