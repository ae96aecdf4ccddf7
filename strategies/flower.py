"""All that we rely on in Flower beyond its public interface. Each use has a test against Flower.

Flower tells a strategy nothing of who drives it, so the call stack is read for that.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from fedro_flwr.errors import UsageError

PRIVACY_RECIPE = (
    "use Robust(DifferentialPrivacyServerSideFixedClipping(FedAvg(), noise_multiplier=2 * z, "
    "clipping_norm=C, num_sampled_clients=1), ...), and account for a noise multiplier of z"
)
_OWN_CLIP = f"it trusts each client to clip its own update; {PRIVACY_RECIPE}"
_EACH_REPLY = "it needs each client's own reply, and would get only their aggregate"

# By a part of the name of a module that calls us, or of a class that we are to wrap.
_REFUSED_CALLERS = {
    "secure_aggregation": "secure aggregation hides each reply and shows the server only their "
    "mean, which one client can poison",
    "default_workflows": "under DefaultWorkflow one malformed reply ends the run, and a silent "
    "client stalls it; give the strategy to ServerApp(server_fn=...) instead",
    "strategy.dp": "a privacy wrapper around it adds too little noise, and one malformed reply "
    f"ends the run; {PRIVACY_RECIPE}",
}
_REFUSED_INSIDE = {
    "ClientSide": _OWN_CLIP,
    "DPFedAvg": _OWN_CLIP,
    "Adaptive": f"it counts the clipped clients, and would see only one; {PRIVACY_RECIPE}",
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


def check_callers(strategy: object) -> None:
    for module, _ in _callers():
        if reasons := [why for part, why in _REFUSED_CALLERS.items() if part in module]:
            raise UsageError(f"{type(strategy).__name__} cannot be used so: {reasons[0]}")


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


def check_inner(strategy: Any) -> None:
    for layer in layers(strategy):
        names = " ".join(_flowers_classes(layer))
        reasons = [why for part, why in _REFUSED_INSIDE.items() if part in names]
        if getattr(layer, "num_sampled_clients", 1) > 1 and is_private(layer):
            reasons.append(f"its noise is for a mean, and too little for a rule; {PRIVACY_RECIPE}")
        if getattr(layer, "accountant", None):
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


def is_private(strategy: Any) -> bool:
    return any(hasattr(layer, "noise_multiplier") for layer in layers(strategy))


def optimiser_name(layer: Any) -> str | None:
    """The server optimiser of Flower's that this layer is, or descends from."""
    if not hasattr(layer, "momentum_vector") and not hasattr(layer, "m_t"):
        return None
    return next((k for k in _flowers_classes(layer) if k not in ("FedAvg", "Strategy")), None)


def _flowers_classes(layer: Any) -> list[str]:
    return [kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("flwr.")]
