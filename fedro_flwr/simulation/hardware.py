"""The device to train on, and a record of what a result was computed with."""

import platform
import re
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
    """The number of GPUs that torch can use."""
    return gpus if (gpus := torch.cuda.device_count()) and not _fault(0) else 0


def resolve_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if name == "auto":
        return torch.device("cuda:0" if gpu_count() else "cpu")
    index = torch.device(name).index or 0
    if index >= (gpus := torch.cuda.device_count()):
        found = ", ".join(["cpu", *(f"cuda:{k}" for k in range(gpus))])
        raise UsageError(f"device={name} was asked for, but this machine has only: {found}")
    if fault := _fault(index):
        raise UsageError(f"{fault}; use device=cpu, or install a torch that suits the GPU")
    return torch.device("cuda", index)


def gpu_memory(s: Settings, device: torch.device) -> float:
    """The bytes of the GPU's memory that this run may use, since actors may share a GPU."""
    share = min(1, s.execution.resources.gpus or 1)
    return share * torch.cuda.get_device_properties(device).total_memory


def notes(name: str) -> tuple[str, ...]:
    """Why `auto` has passed over a GPU, if it has."""
    fault = name == "auto" and torch.cuda.device_count() and _fault(0)
    return (f"Training on the CPU, since {fault}.",) if fault else ()


@cache
def _fault(index: int) -> str | None:
    """torch counts a GPU even if the card or its driver is too old, and fails on its first use."""
    try:
        torch.ones(2, device=torch.device("cuda", index)).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return old_driver(error) or f"torch cannot use the GPU ({cause})"
    return None


def old_driver(error: Exception) -> str | None:
    """What to do, if the error says that the GPU's driver is too old."""
    if not re.search("driver.* (too old|insufficient)", str(error)):
        return None
    return (
        f"the NVIDIA driver is too old for this torch's CUDA {torch.version.cuda} (update "
        "the driver, or install a torch for the CUDA version that nvidia-smi shows)"
    )


@contextmanager
def arithmetic(s: Settings) -> Iterator[None]:
    """Let cuDNN round to TF32 only at mixed precision, and tune kernels under stack=compiled."""
    cudnn = torch.backends.cudnn
    try:
        before = cudnn.allow_tf32, cudnn.benchmark
    except RuntimeError:  # The user's code has chosen for itself, through `fp32_precision`.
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
