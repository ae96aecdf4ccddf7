"""How much of f̂ is left when some replies are lost, and whether the rest are enough."""

from fedro_flwr.aggregators.contract import applicable_fhat
from fedro_flwr.server.config import Config

MOST_SKIPPED = 5  # A server gives up after this many skipped rounds in a row.


class NoSafeResult(Exception):
    """The round must leave the model as it is. The message says why."""


def remaining_fhat(config: Config, usable: int, rejected: int, missing: int) -> int | None:
    """The f̂ to apply to the usable replies. Raises NoSafeResult if they are too few for any."""
    check_veto(config, missing)
    faulty, silent, min_clients = rejected, missing, config.rule.min_clients
    if config.missing == "byzantine":
        faulty, silent = rejected + missing, 0
    if config.fhat is None:  # Any minority may be Byzantine, so a minority must not decide.
        needed = max(config.min_clients, silent + 1)
        if usable >= needed:
            return None
    elif (fhat := applicable_fhat(min_clients, config.fhat, usable, faulty)) is not None:
        return fhat
    else:
        needed = min_clients(config.fhat - faulty if faulty <= config.fhat else config.fhat)
    raise NoSafeResult(f"too few usable replies: {usable}, where {config} needs {needed}")


def is_enough(config: Config, usable: int, missing: int) -> bool:
    if config.shadow:
        return usable > 0
    try:
        remaining_fhat(config, usable, 0, missing)
    except NoSafeResult:
        return False
    return True


def check_veto(config: Config, missing: int) -> None:
    if missing and not config.accept_failures:
        raise NoSafeResult("a client failed, and accept_failures is False")
