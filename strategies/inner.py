"""What we know of Flower's own strategies, for those that `Robust` wraps."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server import special
from fedro_flwr.server.model import Arrays, ServerModel, Tensors, decode_model, encode_model
from fedro_flwr.server.npy import decode, encode
from fedro_flwr.strategies.log import log

# What FedAvgM, FedAdam, FedYogi and FedAdagrad carry from round to round, under either API.
_MEMORY = ("momentum_vector", "m_t", "v_t", "current_weights", "current_arrays")
_REFUSED = {
    "ClientSide": "it trusts each client to clip its own update, and a Byzantine one will not",
    "Adaptive": "it sets its norm by how many clients were clipped, and would see only one",
    "DPFedAvg": "it trusts each client to clip its own update, and a Byzantine one will not",
}
_TINY = 1e-12


def layers(strategy: Any) -> Iterator[Any]:
    """A strategy and those inside it. Flower's wrappers hold theirs as `.strategy`."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def check(strategy: Any) -> None:
    for layer in layers(strategy):
        own = (kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("flwr."))
        for reason in (why for name in own for part, why in _REFUSED.items() if part in name):
            raise UsageError(
                f"Robust cannot wrap {type(layer).__name__}: {reason}. Use "
                "DifferentialPrivacyServerSideFixedClipping, with num_sampled_clients=1"
            )
        if _is_private(layer) and layer.num_sampled_clients > 1:
            log.warning(
                "%s scales its noise for a mean of %d clients, which is too little for a "
                "robust aggregate: set num_sampled_clients=1",
                type(layer).__name__,
                layer.num_sampled_clients,
            )


def aggregate_for(strategy: Any, before: Arrays, aggregate: Tensors) -> Tensors:
    """The aggregate in a form that Flower's clipping survives, if the strategy clips.

    That divides by the update's norm, and scales its arrays in place, which only floats allow.
    """
    if not any(map(_is_private, layers(strategy))):
        return aggregate
    model, arrays = ServerModel(before), decode_model(aggregate)
    if (name := model.broken(apart_from=())) is not None:
        raise UsageError(
            f"array {name!r} is not finite, so no update has a norm to clip for privacy"
        )
    floats = {k: x if k in model.floats else before[k] for k, x in arrays.items()}
    floats = {k: x.astype(np.result_type(x, np.float32)) for k, x in floats.items()}
    if model.floats and all(np.abs(floats[k] - before[k]).max() < _TINY for k in model.floats):
        x = floats[model.floats[0]]
        x.flat[0] = np.nextafter(x.flat[0] + _TINY, np.inf, dtype=x.dtype)
    return encode_model(floats)


def result_of(strategy: Any, before: Arrays, aggregate: Tensors, output: Tensors) -> Tensors | None:
    """The strategy's output in the model's dtypes, less its changes to what is no weight.

    Counters, running statistics and masks go back to the aggregate. Where that would take away
    noise that is there for privacy, only counters do. None if the output is not finite.
    """
    model, private = ServerModel(before), any(map(_is_private, layers(strategy)))
    statistics = special.statistics(model)
    fixed = before.keys() - model.floats
    if not private:
        fixed |= {
            *statistics,
            *(name for name in model.floats if not np.isfinite(before[name]).all()),
        }
    merged = {name: aggregate[name] if name in fixed else data for name, data in output.items()}
    arrays = decode_model(merged)
    if {k: x.shape for k, x in arrays.items()} != {k: w.shape for k, w in before.items()}:
        return output  # that strategy has made a different model, which is its business
    if (broken := model.not_finite(arrays)) is not None:
        log.error("%s made array %r NaN or infinite", type(strategy).__name__, broken)
        return None
    for name in statistics if private else ():
        if before[name].min() > 0:  # a variance, which the noise must not make negative
            arrays[name] = np.abs(arrays[name])
            merged[name] = encode(arrays[name])
    return {
        name: merged[name]
        if arrays[name].dtype == w.dtype
        else encode(arrays[name].astype(w.dtype))
        for name, w in before.items()
    }


def memory(strategy: Any) -> Tree:
    """For each layer, its class and what its optimiser remembers."""

    def tree(value: Any) -> Tree:
        if hasattr(value, "tensors"):  # the legacy API's Parameters
            return {"parameters": [*map(decode, value.tensors)]}
        if hasattr(value, "to_numpy_ndarrays"):  # an ArrayRecord
            return {"record": {name: decode(array.data) for name, array in value.items()}}
        if isinstance(value, Mapping):
            return {"dict": {name: np.asarray(x) for name, x in value.items()}}
        return {"list": [*map(np.asarray, value)]}

    def of(layer: Any) -> Tree:
        # The legacy FedAvgM keeps the present model in `initial_parameters`.
        names = [*_MEMORY, *["initial_parameters"] * hasattr(layer, "momentum_vector")]
        held = {k: value for k in names if (value := getattr(layer, k, None)) is not None}
        return {"kind": _kind(layer), "memory": {name: tree(value) for name, value in held.items()}}

    return [of(layer) for layer in layers(strategy) if _kind(layer)]


def recall(strategy: Any, saved: Tree, pack: Any) -> None:
    """Undo `memory`. `pack` makes the API's own container of a model's tensors."""
    optimisers = [layer for layer in layers(strategy) if _kind(layer)]
    was, now = [each["kind"] for each in saved or ()], [str(_kind(x)) for x in optimisers]
    if was != now:
        raise UsageError(
            f"the folder was written with {' and '.join(was) or 'no server optimiser'}, not "
            f"{' and '.join(now) or 'none'}; give the strategy another folder"
        )
    for layer, each in zip(optimisers, saved or (), strict=True):
        for name, tagged in each["memory"].items():
            form, value = next(iter(tagged.items()))
            value = {str(k): x for k, x in enumerate(value)} if form == "parameters" else value
            setattr(layer, name, value if form in ("list", "dict") else pack(encode_model(value)))


def _kind(layer: Any) -> str | None:
    """The name of the optimiser of Flower's that this layer is, or descends from."""
    if not any(hasattr(layer, name) for name in ("momentum_vector", "m_t")):
        return None
    flowers = (kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("flwr."))
    return next((name for name in flowers if name not in ("FedAvg", "Strategy")), None)


def _is_private(layer: Any) -> bool:
    return hasattr(layer, "noise_multiplier") and hasattr(layer, "num_sampled_clients")
