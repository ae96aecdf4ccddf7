"""What differs on a GPU, as far as it can be checked without one."""

import gc
import os
import re
import subprocess
import sys
import weakref
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.utils import backend_registration

from fedro_flwr.errors import UsageError
from fedro_flwr.simulation import hardware
from fedro_flwr.simulation.ray_engine import gpu_fault
from fedro_flwr.training.compiled import Captured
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


@pytest.mark.parametrize(
    ("error", "is_available", "cause"),
    [
        (
            "CUDA error: no kernel image is available\nand advice",
            True,
            "torch cannot use the GPU (CUDA error: no kernel image is available)",
        ),
        (
            "The NVIDIA driver on your system is too old (found version 11040). Please update",
            False,
            "the NVIDIA driver is too old for this torch's CUDA 13.0 (update the driver, or "
            "install a torch for the CUDA version that nvidia-smi shows)",
        ),
    ],
)
def test_a_gpu_or_driver_older_than_torch_is_passed_over(monkeypatch, error, is_available, cause):
    def ones(*shape, device="cpu", **options):
        if torch.device(device or "cpu").type == "cuda":
            raise RuntimeError(error)
        return real(*shape, device=device, **options)

    real = torch.ones
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "_fault", hardware._fault.__wrapped__)
    assert simulate(device="auto", rounds=1).notes == (f"Training on the CPU, since {cause}.",)
    with pytest.raises(UsageError, match=f"{re.escape(cause)}; use device=cpu"):
        simulate(device="cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert gpu_fault() == (error.splitlines()[0] if is_available else cause)  # as an actor says it


def test_an_earlier_graph_is_collected_before_the_next_is_captured(monkeypatch):
    def graph(*_, **__):
        alive.append(earlier())
        return nullcontext()

    monkeypatch.setattr(torch, "cuda", Mock(graph=graph, device=nullcontext, stream=nullcontext))
    alive, cycle = [], nn.Identity()
    cycle.itself, earlier = cycle, weakref.ref(cycle)
    gc.collect()  # The cycle is now in the oldest generation, as a finished cell's trainer is.
    del cycle
    Captured(lambda: None, torch.device("cuda"))
    assert alive == [None]


def test_the_compiler_gets_the_actors_share_of_the_cores():
    code = """
from fedro_flwr.simulation.process import tune_process
tune_process(3)
from torch._inductor import config
print(config.compile_threads)
tune_process(1)
print(config.compile_threads)
"""
    variables = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "32"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables).split() == [
        b"3",
        b"1",
    ]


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
