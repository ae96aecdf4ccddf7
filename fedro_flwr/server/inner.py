"""The model on its way into the strategy that `Robust` wraps, and out again."""

import numpy as np

from fedro_flwr.errors import UsageError
from fedro_flwr.server import special
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.model import Arrays, Sent, ServerModel, Tensors, decode_model, encode_model
from fedro_flwr.server.npy import encode

_TINY = 1e-12


def as_the_models(before: Arrays, sent: Sent) -> Tensors:
    """A well-formed reply in the model's own order and dtypes, which any strategy can take."""
    arrays = ServerModel(before).read(sent)
    return encode_model({k: x.astype(before[k].dtype, copy=False) for k, x in arrays.items()})


def clippable(before: Arrays, aggregate: Tensors) -> Tensors:
    """The aggregate in a form that Flower's clipping for privacy survives.

    Clipping divides by the update's norm, and scales its arrays in place, which needs floats.
    """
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


def restored(before: Arrays, aggregate: Tensors, output: Tensors, private: bool) -> Tensors:
    """The strategy's output in the model's dtypes, with its changes to non-weights taken back.

    Counters, running statistics and masks go back to the aggregate. Where that would take away
    noise that is there for privacy, only counters do. Raises NoSafeResult if it is not finite.
    """
    model = ServerModel(before)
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
        return output  # The strategy has made a different model, which it is free to do.
    if (broken := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"the inner strategy made array {broken!r} NaN or infinite")
    for name in statistics if private else ():
        if before[name].min() > 0:  # The array is a variance, which noise must not make negative.
            arrays[name] = np.abs(arrays[name])
            merged[name] = encode(arrays[name])
    return {
        name: merged[name]
        if arrays[name].dtype == w.dtype
        else encode(arrays[name].astype(w.dtype))
        for name, w in before.items()
    }
