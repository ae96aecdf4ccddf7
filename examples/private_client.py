"""A Flower client for a classifier, with differential privacy. It needs `pip install opacus`.

def client_fn(context):
    account = Path.home() / "privacy.json"
    return PrivateClient(model, x, y, account, size=4000, budget=8).to_client()

The account is a file, because Flower makes a new client for each message, and what a data set has
spent must outlast restarts and later runs. Give each data set one file, and one client at a time.
The server must give `initial_parameters`, in the order of `model.parameters()`.
"""

import json
import os
import secrets
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from flwr.client import NumPyClient
from flwr.common import Config, Metrics, NDArrays
from opacus import GradSampleModule
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from opacus.optimizers import DPOptimizer
from opacus.validators import ModuleValidator
from torch.nn.functional import cross_entropy

# The account holds one sum for each of these orders of Rényi privacy, so they must not change.
ORDERS = [1.25, 1.5, 1.75, *range(2, 33), 48, 64, 128, 256, 512]
cost = cache(
    lambda rate, noise: compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS)
)


@dataclass
class PrivateClient(NumPyClient):
    """The site chooses every setting, since a server that could would turn the noise off."""

    model: torch.nn.Module
    x: torch.Tensor
    y: torch.Tensor
    account: Path
    size: int  # A public, rough number of examples. The true number would be a release too.
    budget: float  # The client refuses any work that would take its epsilon beyond this.
    delta: float = 1e-5
    noise: float = 1.0  # The noise on a sum of gradients, in multiples of `clip`.
    clip: float = 1.0  # The greatest length of one example's gradient.
    loss_noise: float = 20.0  # The noise on the sum of the losses, in multiples of `loss_clip`.
    loss_clip: float = 4.0  # The greatest loss that one example can add.
    batch: int = 200
    steps: int = 5
    lr: float = 2.0

    def __post_init__(self) -> None:
        ModuleValidator.validate(self.model, strict=True)  # BatchNorm, for one, would leak.
        # Anyone who knew the seed could subtract the noise, so torch's global seed is not used.
        self.rng = torch.Generator().manual_seed(secrets.randbits(64))

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Metrics]:
        rate = min(1, self.batch / self.size)
        epsilon = self._spend(self.steps * cost(rate, self.noise))
        self._load(parameters)
        model = GradSampleModule(self.model.train())
        optimizer = DPOptimizer(
            torch.optim.SGD(model.parameters(), self.lr),
            noise_multiplier=self.noise,
            max_grad_norm=self.clip,
            expected_batch_size=min(self.batch, self.size),
            generator=self.rng,
        )
        try:
            for _ in range(self.steps):
                drawn = torch.rand(len(self.y), generator=self.rng) < rate
                optimizer.zero_grad()
                cross_entropy(model(self.x[drawn]), self.y[drawn]).backward()
                # One example's NaN would show through any noise.
                for gradients in optimizer.grad_samples:
                    gradients.nan_to_num_(0, 0, 0)
                optimizer.step()
        finally:
            model.to_standard_module()
        weights = [each.detach().numpy().copy() for each in self.model.parameters()]
        return weights, self.size, {"epsilon": epsilon}

    @torch.no_grad()
    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Metrics]:
        """A loss tells of the examples too, so it gets noise and is paid from the account."""
        epsilon = self._spend(cost(1, self.loss_noise))
        self._load(parameters)
        losses = cross_entropy(self.model.eval()(self.x), self.y, reduction="none")
        total = losses.nan_to_num(self.loss_clip).clamp(0, self.loss_clip).sum()
        total += self.loss_noise * self.loss_clip * torch.randn((), generator=self.rng)
        return total.item() / self.size, self.size, {"epsilon": epsilon}

    @torch.no_grad()
    def _load(self, parameters: NDArrays) -> None:
        for own, sent in zip(self.model.parameters(), parameters, strict=True):
            own.copy_(torch.tensor(sent))

    def _spend(self, price: np.ndarray) -> float:
        """Pay before the work is done, so that a crash hides nothing. Return the epsilon so far."""
        spent = price + (json.loads(self.account.read_text()) if self.account.exists() else 0)
        epsilon, _ = get_privacy_spent(orders=ORDERS, rdp=spent, delta=self.delta)
        if not epsilon <= self.budget:
            raise RuntimeError(f"epsilon would be {epsilon:.3g}, over the budget of {self.budget}")
        with (new := Path(f"{self.account}.new")).open("w") as file:
            print(json.dumps(spent.tolist()), file=file, flush=True)
            os.fsync(file.fileno())
        new.replace(self.account)
        return float(epsilon)
