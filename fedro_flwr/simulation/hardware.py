"""The device to train on, and a record of what a result was computed with."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings


def gpu_count() -> int:
    """The GPUs that torch can use. It also counts those whose driver is too old for it."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def resolve_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = gpu_count()
    if name == "auto":
        return torch.device("cuda:0" if gpus else "cpu")
    device = torch.device("cuda", torch.device(name).index or 0)
    if device.index >= gpus:
        found = ", ".join(["cpu", *(f"cuda:{k}" for k in range(gpus))])
        raise UsageError(f"device={name} was asked for, but this machine has only: {found}")
    return device


@contextmanager
def arithmetic(s: Settings) -> Iterator[None]:
    """cuDNN rounds to TF32 unless it is told not to. Its search for kernels pays if shapes last."""
    cudnn = torch.backends.cudnn
    try:
        before = cudnn.allow_tf32, cudnn.benchmark
    except RuntimeError:  # the user's code has chosen for itself, through `fp32_precision`
        yield
        return
    cudnn.allow_tf32 = s.precision == "mixed"
    cudnn.benchmark = cudnn.benchmark or s.execution.stack == "compiled"
    try:
        yield
    finally:
        cudnn.allow_tf32, cudnn.benchmark = before


def describe(device: torch.device) -> dict[str, Any]:
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return {
        "system": platform.platform(),
        "cpu": _cpu(),
        "threads": torch.get_num_threads(),
        "gpu": gpu,
    }


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("fedro-flwr", "flwr", "torch", "numpy", "numba", "ray"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _cpu() -> str:
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].partition("\n")[0]
    return platform.processor() or platform.machine()
