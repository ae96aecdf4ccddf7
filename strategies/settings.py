"""Close the holes that a Flower strategy's own settings would leave."""

from collections.abc import Callable, Iterator
from typing import Any

from fedro_flwr.errors import UsageError
from fedro_flwr.server.metrics import guarded
from fedro_flwr.server.record import log
from fedro_flwr.strategies.defence import Defence, Defended, majority


def layers(strategy: Any) -> Iterator[Any]:
    """A strategy and those inside it. Flower's wrappers hold theirs as `.strategy`."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def harden(strategy: Any, defence: Defence) -> None:
    """Raise the minimum client counts, under either API's names, to what the rule needs."""
    training, evaluation = defence.min_clients, majority(defence.fhat or 0)
    minima = [
        ("min_fit_clients", "fraction_fit", training),
        ("min_train_nodes", "fraction_train", training),
        ("min_available_clients", "", training),
        ("min_available_nodes", "", training),
        ("min_evaluate_clients", "fraction_evaluate", evaluation),
        ("min_evaluate_nodes", "fraction_evaluate", evaluation),
    ]
    for layer in layers(strategy):
        for name, fraction, least in minima:
            own = getattr(layer, name, least)
            switched_off = own == 0 and getattr(layer, fraction, 1) == 0
            if own < least and not switched_off:
                setattr(layer, name, least)
    if has_veto(strategy):
        log.warning("accept_failures=False gives every client a veto: one failure keeps the model")


def has_veto(strategy: Any) -> bool:
    return any(not getattr(layer, "accept_failures", True) for layer in layers(strategy))


def adopt(inner: Any, defence: Defence, callbacks: list[str], empty: Callable[[], Any]) -> None:
    """Prepare a user's strategy for life inside `Robust`."""
    if any(isinstance(layer, Defended) for layer in layers(inner)):
        raise UsageError(f"{type(inner).__name__} is robust already; use it without Robust")
    harden(inner, defence)
    for layer in layers(inner):
        for name in callbacks:
            if callback := getattr(layer, name, None):
                setattr(layer, name, guarded(callback, empty))
        if getattr(layer, "num_sampled_clients", 1) > 1 and hasattr(layer, "noise_multiplier"):
            log.warning(
                "%s scales its noise for a mean of %d clients, which is too little for a robust "
                "aggregate: set num_sampled_clients=1",
                type(layer).__name__,
                layer.num_sampled_clients,
            )
