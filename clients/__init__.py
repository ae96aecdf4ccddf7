"""Flower clients, honest and Byzantine. Each is loaded on first use, with only what it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedro_flwr.clients.backdoor import BackdoorClient
    from fedro_flwr.clients.colluding import Coalition, ColludingClient
    from fedro_flwr.clients.gaussian import GaussianClient
    from fedro_flwr.clients.honest import HonestClient
    from fedro_flwr.clients.label_flip import LabelFlipClient

__all__ = [
    "BackdoorClient",
    "Coalition",
    "ColludingClient",
    "GaussianClient",
    "HonestClient",
    "LabelFlipClient",
]

_MODULES = "backdoor", "colluding", "colluding", "gaussian", "honest", "label_flip"
_HOMES = dict(zip(__all__, _MODULES, strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
