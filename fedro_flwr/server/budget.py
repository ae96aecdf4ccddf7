"""How much of f̂ is left when some replies are lost, and whether the rest are enough."""

from collections.abc import Callable

from fedro_flwr.aggregators.contract import applicable_fhat
from fedro_flwr.server.config import Config


class NoSafeResult(Exception):
    """The round must leave the model as it is. The message says why."""


def remaining_fhat(
    config: Config, min_clients: Callable[[int], int], usable: int, rejected: int, missing: int
) -> int | None:
    """The f̂ to apply to the usable replies. Raises NoSafeResult if they are too few for any."""
    faulty, silent = rejected, missing
    if config.missing == "byzantine":
        faulty, silent = rejected + missing, 0
    if config.fhat is None:  # any minority may be Byzantine, so a minority must not decide
        needed = max(min_clients(0) - faulty, silent + 1)
        if usable >= needed:
            return None
    elif (fhat := applicable_fhat(min_clients, config.fhat, usable, faulty)) is not None:
        return fhat
    else:
        needed = min_clients(config.fhat - faulty if faulty <= config.fhat else config.fhat)
    raise NoSafeResult(f"too few usable replies: {usable}, where {config} needs {needed}")


def majority(fhat: int) -> int:
    """How many values a median needs."""
    return 2 * fhat + 1
