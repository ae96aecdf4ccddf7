"""What differs on a GPU, as far as it can be checked without one."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils import backend_registration

from fedro_flwr.errors import UsageError
from fedro_flwr.simulation import hardware
from tests.simulation.running import simulate


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device that is written in Python",
)
def test_on_a_second_device(pytestconfig):
    file = Path(__file__).with_name("on_pretend.py")
    words = [sys.executable, "-m", "pytest", "-q", "-n0", "--tb=short", file]
    done = subprocess.run(words, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_gpu_that_is_older_than_torch_is_passed_over(monkeypatch):
    def ones(*shape, device="cpu", **options):
        if torch.device(device or "cpu").type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nand advice")
        return real(*shape, device=device, **options)

    real = torch.ones
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "_fault", hardware._fault.__wrapped__)
    assert simulate(device="auto", rounds=1).notes == (
        "Training on the CPU, since torch cannot use the GPU (CUDA error: no kernel image is "
        "available).",
    )
    with pytest.raises(UsageError, match=r"no kernel image.*use device=cpu"):
        simulate(device="cuda")


class Recurrent(nn.Module):
    seen = set()  # noqa: RUF012 (shared on purpose)

    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.LSTM(8, 4, batch_first=True), nn.Linear(4, 10)

    def forward(self, x):
        cudnn = torch.backends.cudnn
        if not self.training and torch.is_grad_enabled():
            self.seen.add(f"gradient with cuDNN: {cudnn.enabled}")
        elif len(x) == 7:
            self.seen.add(f"validation in TF32: {cudnn.allow_tf32}")
        return self.head(self.rows(x[:, 0])[0][:, -1])


def test_the_servers_loss_follows_the_precision_and_a_recurrent_gradient_avoids_cudnn():
    keys = {"strategy": "trust", "fhat": "auto", "validation_size": 7, "attack": "ascent"}
    simulate(model=f"{__name__}.Recurrent", n=4, f=1, rounds=1, stack=False, **keys)
    assert Recurrent.seen == {"gradient with cuDNN: False", "validation in TF32: False"}
