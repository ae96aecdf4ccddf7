"""One experiment: the loop and its engines."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedro_flwr.simulation.loop import Simulation

__all__ = ["Simulation"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that a sweep's driver can start Ray without loading torch."""
    if name != "Simulation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fedro_flwr.simulation.loop import Simulation

    return Simulation
