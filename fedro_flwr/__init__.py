"""Byzantine-robust federated learning for Flower."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedro_flwr.aggregators import aggregate

# In a clone, links stand for conf/, strategies/ and clients/. Git on Windows makes files of them.
if Path(__file__).with_name("conf").is_file():
    __path__.append(str(Path(__file__).parents[1]))

__all__ = ["aggregate"]


def __getattr__(name: str) -> Any:
    """The rules bring Numba, which a client or a report does not need."""
    if name != "aggregate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fedro_flwr.aggregators import aggregate

    return aggregate


def __dir__() -> list[str]:
    return [*globals(), *__all__]
