"""The task that the settings ask for."""

from fedro_flwr.settings import Settings
from fedro_flwr.simulation.hardware import resolve_device
from fedro_flwr.tasks.classification import Classification
from fedro_flwr.tasks.quadratic import Quadratic
from fedro_flwr.tasks.task import Task


def build_task(s: Settings, device_name: str | None = None) -> Task:
    device = resolve_device(device_name or s.execution.device)
    if s.data.name != "quadratic":
        return Classification(s, device)
    assert s.fhat != "auto"  # refused with the settings
    return Quadratic(s.n, s.f, s.fhat, **s.data.options)
