"""All that we rely on in Flower beyond its public interface. Each use has a test against Flower.

Flower tells a strategy nothing of who drives it, so the call stack is read for that.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np
from flwr.server.strategy import FedAvgM

from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Arrays

PRIVACY_RECIPE = (
    "use Robust(DifferentialPrivacyServerSideFixedClipping(FedAvg(), noise_multiplier=2 * z, "
    "clipping_norm=C, num_sampled_clients=1), ...), and account for a noise multiplier of z"
)
_OWN_CLIP = f"it trusts each client to clip its own update; {PRIVACY_RECIPE}"
_EACH_REPLY = "it needs each client's own reply, and would get only their aggregate"

_SECURE = (
    "secure aggregation hides each reply and shows the server only their mean, and a robust rule "
    "needs each reply. SecAgg cannot be combined with one: where the sites rely on its privacy, "
    "keep Flower's own strategy"
)
# Each key is part of the name of a module that calls us, or of a class that we are to wrap.
_REFUSED_CALLERS = {
    "secure_aggregation": _SECURE,
    "default_workflows": "under DefaultWorkflow one malformed reply ends the run, and a silent "
    "client stalls it; give the strategy to ServerApp(server_fn=...) instead",
}
_PRIVACY_OUTSIDE = {
    "strategy.dp": "a privacy wrapper around it adds too little noise, and one malformed reply "
    f"ends the run; {PRIVACY_RECIPE}",
}
_PRIVACY_INSIDE = {
    "ClientSide": _OWN_CLIP,
    "DPFedAvg": _OWN_CLIP,
    "Adaptive": f"it counts the clipped clients, and would see only one; {PRIVACY_RECIPE}",
}
_REFUSED_INSIDE = {
    "FedXgb": "its models are trees, and a rule needs arrays of numbers",
    "Android": "its models are raw bytes, and a rule needs NumPy arrays",
    "QFedAvg": _EACH_REPLY,
    "Bulyan": _EACH_REPLY,
}
_LOOPS = {("flwr.server.server", "fit"), ("flwr.serverapp.strategy.strategy", "start")}
_MINIMUMS = (
    *("min_fit_clients", "min_evaluate_clients", "min_available_clients"),
    *("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"),
)


def check_callers(strategy: object, shadow: bool) -> None:
    """Refuse unsafe callers. In shadow mode the model is FedAvg's, so privacy wrappers work."""
    refused = _REFUSED_CALLERS | ({} if shadow else _PRIVACY_OUTSIDE)
    reasons = [why for module, _ in _callers() for part, why in refused.items() if part in module]
    if reasons:
        # DefaultWorkflow asks for the starting model before its SecAgg workflow has begun.
        workflows = (getattr(x.f_locals.get("self"), "fit_workflow", None) for _, x in _callers())
        is_secure = any("SecAgg" in name for each in workflows for name in _flowers_classes(each))
        reason = _SECURE if is_secure else reasons[0]
        raise UsageError(f"{type(strategy).__name__} cannot be used so: {reason}")


def app_of(grid: Any) -> str | None:
    """The publisher and name of the app that is running, if this is a SuperLink's grid."""
    return getattr(getattr(grid, "run", None), "fab_id", None) or None


def loop() -> tuple[int | None, float | None]:
    """The number of rounds and the timeout of the loop of Flower's that calls us, if one does."""
    for module, frame in _callers():
        if (module, frame.f_code.co_name) in _LOOPS:
            return frame.f_locals.get("num_rounds"), frame.f_locals.get("timeout")
    return None, None


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if (module := frame.f_globals.get("__name__", "")).startswith("flwr."):
            yield module, frame
        frame = frame.f_back


def check_inner(strategy: Any, shadow: bool) -> None:
    for layer in layers(strategy):
        names = " ".join(_flowers_classes(layer))
        refused = _REFUSED_INSIDE | ({} if shadow else _PRIVACY_INSIDE)
        reasons = [why for part, why in refused.items() if part in names]
        if not shadow and getattr(layer, "num_sampled_clients", 1) > 1 and is_private(layer):
            reasons.append(f"its noise is for a mean, and too little for a rule; {PRIVACY_RECIPE}")
        if not shadow and getattr(layer, "accountant", None):
            reasons.append(f"its accountant can only account for a mean; {PRIVACY_RECIPE}")
        if reasons:
            raise UsageError(f"Robust cannot wrap {type(layer).__name__}: {reasons[0]}")


def layers(strategy: Any) -> Iterator[Any]:
    """A strategy and those inside it. Flower's wrappers hold theirs as `.strategy`."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def awaited_nodes(strategy: Any) -> int:
    """How many nodes the strategy would wait for, if it were left to itself."""
    return max(getattr(layer, name, 0) for layer in layers(strategy) for name in _MINIMUMS)


def trains(strategy: Any) -> bool:
    """False for a strategy that has been told only to evaluate."""
    *_, core = layers(strategy)
    if hasattr(core, "fraction_train"):
        return bool(core.fraction_train)
    return bool(getattr(core, "fraction_fit", 1) or getattr(core, "min_fit_clients", 1))


def prime_momentum(strategy: Any, t: int, model: Arrays) -> None:
    """FedAvgM asserts that it has seen round 1. After a skipped round, it may not have."""
    for layer in layers(strategy) if t > 1 else ():
        if isinstance(layer, FedAvgM) and layer.momentum_vector is None:
            layer.momentum_vector = [np.zeros_like(w) for w in model.values()]


def is_users(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] not in ("flwr", "fedro_flwr")


def is_private(strategy: Any) -> bool:
    return any(hasattr(layer, "noise_multiplier") for layer in layers(strategy))


def optimiser_name(layer: Any) -> str | None:
    """The server optimiser of Flower's that this layer is, or descends from."""
    if not hasattr(layer, "momentum_vector") and not hasattr(layer, "m_t"):
        return None
    return next((k for k in _flowers_classes(layer) if k not in ("FedAvg", "Strategy")), None)


def _flowers_classes(layer: Any) -> list[str]:
    return [kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("flwr.")]
