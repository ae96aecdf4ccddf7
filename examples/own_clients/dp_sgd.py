"""DP-SGD (Abadi et al., 2016) for experiments. It needs `pip install opacus`.

    python -m fedro_flwr.run client=dp_sgd.Private client.noise=1.5 lr=0.5 f=0

The noise follows the run's seed, so that the run can be repeated, and the reported loss has none.
Real data need examples/private_client.py.
"""

from functools import cache

import numpy as np
from opacus import GradSampleModule
from opacus.accountants import RDPAccountant
from opacus.optimizers import DPOptimizer

from fedro_flwr.clients import HonestClient


class Private(HonestClient):
    noise: float = 1.0  # The noise on a sum of gradients, in multiples of `clip`.
    clip: float = 1.0  # The greatest length of one example's gradient.
    delta: float = 1e-5

    def __init__(self, model, data, **options):
        super().__init__(GradSampleModule(model), data, **options)
        self.rate = self.batch_size / self.size

    def batches(self):
        for _ in range(self.steps):
            yield self.take(np.flatnonzero(self.rng.random(self.size) < self.rate))

    def optimizer(self):
        return DPOptimizer(
            super().optimizer(),
            noise_multiplier=self.noise,
            max_grad_norm=self.clip,
            expected_batch_size=self.batch_size,
        )

    def finish(self, update):
        self.state["steps"] = self.state.get("steps", 0) + self.steps
        self.metrics["epsilon"] = epsilon(self.noise, self.rate, self.state["steps"], self.delta)
        return update


@cache
def epsilon(noise, rate, steps, delta):
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    return accountant.get_epsilon(delta, alphas=[1.5, *range(2, 64)])
