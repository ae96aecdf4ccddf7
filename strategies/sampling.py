"""Having a strategy sample enough nodes, under either API's names for its settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fedro_flwr.server.budget import majority
from fedro_flwr.server.config import Config
from fedro_flwr.strategies.inner import layers

_TRAINING = {"min_fit_clients": "fraction_fit", "min_train_nodes": "fraction_train"}
_EVALUATION = dict.fromkeys(["min_evaluate_clients", "min_evaluate_nodes"], "fraction_evaluate")
_AVAILABLE = dict.fromkeys(["min_available_clients", "min_available_nodes"], "")


def raise_minimums(strategy: Any, config: Config) -> bool:
    """To what the rule needs. Returns whether the size of a round of training was among them."""
    raised = False
    for layer, name, least in _minimums(strategy, config):
        if getattr(layer, name) < least:
            setattr(layer, name, least)
            raised |= name in _TRAINING
    return raised


def least_available(strategy: Any) -> int:
    return max(getattr(layer, name, 0) for layer in layers(strategy) for name in _AVAILABLE)


@contextmanager
def adjusted(strategy: Any, config: Config, banned: int, wanted: int) -> Iterator[None]:
    """For one round: wait for no banned nodes, and ask at least `wanted` nodes to train."""
    with ExitStack() as restore:
        for layer, name, least in _minimums(strategy, config):
            own = getattr(layer, name)
            value = max(own - banned, min(own, least), wanted * (name in _TRAINING))
            if value != own:
                restore.callback(setattr, layer, name, own)
                setattr(layer, name, value)
        yield


def _minimums(strategy: Any, config: Config) -> Iterator[tuple[Any, str, int]]:
    """Each minimum count of each layer that is switched on, and what the rule needs of it."""
    for layer in layers(strategy):
        for name, fraction in (_TRAINING | _EVALUATION | _AVAILABLE).items():
            switched_off = getattr(layer, name, 0) == 0 and getattr(layer, fraction, 1) == 0
            if hasattr(layer, name) and not switched_off:
                least = majority(config.fhat or 0) if name in _EVALUATION else config.min_clients
                yield layer, name, least
