"""Models that misbehave. Actors import them by `_target_`, as they would a user's."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn


class Model(nn.Module):
    """A linear model. With `witness`, a folder, its process leaves a file there named by its id."""

    def __init__(self, fault=None, witness=None):
        super().__init__()
        self.linear, self.fault = nn.Linear(64, 10), fault
        if witness:
            Path(witness, str(os.getpid())).write_text(os.environ.get("NODE", ""))

    def forward(self, x):
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "raise" or (self.fault == "raise in training" and torch.is_grad_enabled()):
            raise ArithmeticError("the gears are jammed")
        if "DAWDLE" in os.environ and not torch.is_grad_enabled():
            time.sleep(0.3)
        return self.linear(x.flatten(1))
