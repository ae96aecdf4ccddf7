"""What a strategy of Flower's or the user's carries from round to round, as a tree."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from typing import Any
from zlib import crc32

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.flat import numbered
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server.model import Tensors, encode_model
from fedro_flwr.server.npy import decode
from fedro_flwr.strategies.flower import is_users, layers, optimiser_name

_ROUND = "server-round"  # Flower sets this entry of a ConfigRecord anew in each round.


class Memory:
    """The result of `state_dict`, or else the attributes that have changed since the first round
    began. Unchanged attributes are settings, which the next program may choose anew.
    """

    def __init__(self, strategy: Any, pack: Callable[[Tensors], Any], **configs: Any) -> None:
        """`pack` makes the API's own container of a model. `configs` are ConfigRecords."""
        self._pack = pack
        self._layers = {
            optimiser_name(layer) or type(layer).__name__: (layer, _fingerprints(layer))
            for layer in layers(strategy)
            if optimiser_name(layer) or is_users(layer)
        }
        self._configs = {name: (x, deepcopy(dict(x))) for name, x in configs.items()}
        self._at_first = {
            kind: {name: _own_copy(vars(layer)[name]) for name in names}
            for kind, (layer, names) in self._layers.items()
        }

    def save(self, is_start: bool = False) -> Tree:
        saved = []
        for kind, (layer, at_first) in self._layers.items():
            try:
                if hasattr(layer, "state_dict"):
                    if not (is_start and _has_no_state_yet(layer)):
                        saved.append({"kind": kind, "state_dict": trees.copy(layer.state_dict())})
                    continue
                now = _fingerprints(layer).items()
                changed = [name for name, each in now if each != at_first.get(name, ...)]
                if optimiser_name(layer):  # The next program may start from other weights.
                    changed += [name for name, _ in now if _holds_arrays(getattr(layer, name))]
                if changed or optimiser_name(layer):
                    memory = {name: _tagged(getattr(layer, name), name) for name in changed}
                    saved.append({"kind": kind, "memory": memory})
            except TypeError as error:
                raise UsageError(
                    f"folder= cannot save what {type(layer).__name__} remembers: {error}. Give it "
                    "the methods state_dict() and load_state_dict(state), of what a restart needs"
                ) from None
        for name, (record, at_first) in self._configs.items():
            entries = {k: x for k, x in record.items() if k != _ROUND and x != at_first.get(k)}
            saved += [{"config": name, "memory": _tagged(entries, name)}] if entries else []
        return saved

    def restore(self, saved: Tree) -> None:
        configs = {each["config"]: each["memory"] for each in saved or () if "config" in each}
        for name, (record, at_first) in self._configs.items():
            record.clear()
            record.update(deepcopy(at_first) | self._untagged(configs.get(name, {})))
        was = {each["kind"]: each for each in saved or () if "kind" in each}
        now = [kind for kind, (x, _) in self._layers.items() if optimiser_name(x) or kind in was]
        if {*was} != {*now}:
            raise UsageError(
                f"the folder was written with {' and '.join(was) or 'no server optimiser'}, not "
                f"{' and '.join(now) or 'none'}; give the strategy another folder"
            )
        # Reset the attributes that only later rounds have changed.
        for kind, (layer, _) in self._layers.items():
            if not (hasattr(layer, "state_dict") and kind in was):
                for name in _fingerprints(layer).keys() - self._at_first[kind].keys():
                    del vars(layer)[name]
                vars(layer).update({k: _own_copy(x) for k, x in self._at_first[kind].items()})
        for kind, each in was.items():
            layer, _ = self._layers[kind]
            if "state_dict" in each:
                layer.load_state_dict(each["state_dict"])
            for name, value in each.get("memory", {}).items():
                vars(layer)[name] = self._untagged(value)

    def _untagged(self, tree: Tree) -> Any:
        match tree:
            case {"parameters": arrays}:
                return self._pack(encode_model(numbered(arrays)))
            case {"record": arrays}:
                return self._pack(encode_model(arrays))
            case {"dict": items}:
                return {key: self._untagged(value) for key, value in dict(items).items()}
            case {"bytes": array}:
                return array.tobytes()
            case {"list": values}:
                return [*map(self._untagged, values)]
        return tree


def snapshot(strategy: Any) -> Callable[[], None]:
    """A function that puts the strategies' models and momenta back to what they are now.

    Their counters and logs go on, since a round that is undone has still been played.
    """
    theirs = [layer for layer in layers(strategy) if optimiser_name(layer) or is_users(layer)]
    states = {}
    for layer in theirs:
        with suppress(Exception):  # It has no `state_dict`, or no state before its first round.
            states[id(layer)] = layer.state_dict()
    states = {key: deepcopy(state) for key, state in states.items()}
    attributes = {id(x): {name: _own_copy(each) for name, each in vars(x).items()} for x in theirs}

    def restore() -> None:
        for layer in theirs:
            now, then = vars(layer), attributes[id(layer)]
            if id(layer) in states:
                layer.load_state_dict(states[id(layer)])
                continue
            for name in [*now]:
                is_first_state = hasattr(layer, "state_dict") and then.get(name) is None
                if not (is_first_state or _holds_arrays(now[name])):
                    continue
                if name in then:
                    now[name] = then[name]
                else:
                    del now[name]

    return restore


def _has_no_state_yet(layer: Any) -> bool:
    """A strategy may make its memory in its first round, and fail to give it before that."""
    try:
        layer.state_dict()
    except Exception:  # Any fault shows again when the round is saved.
        return True
    return False


def _holds_arrays(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return any(map(_holds_arrays, value.values() if isinstance(value, dict) else value))
    is_model = hasattr(value, "tensors") or hasattr(value, "to_numpy_ndarrays")
    return is_model or bool(getattr(value, "ndim", 0))


def _own_copy(value: Any) -> Any:
    """Copy lists and dicts, since a strategy changes them in place."""
    return value.copy() if type(value) in (list, dict) else value


def _tagged(value: Any, name: str) -> Tree:
    if value is None or isinstance(value, int | float | str | np.ndarray | np.generic):
        return np.asarray(value) if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, bytes):
        return {"bytes": np.frombuffer(value, np.uint8)}
    if hasattr(value, "tensors"):  # The value is the legacy API's Parameters.
        return {"parameters": [*map(decode, value.tensors)]}
    if hasattr(value, "to_numpy_ndarrays"):  # The value is an ArrayRecord.
        return {"record": {key: decode(array.data) for key, array in value.items()}}
    if type(value) is dict and all(isinstance(key, int | str) for key in value):
        return {"dict": [[key, _tagged(each, name)] for key, each in value.items()]}
    if type(value) in (list, tuple):
        return {"list": [_tagged(each, name) for each in value]}
    raise TypeError(f"its attribute {name} holds a {type(value).__name__}")


def _fingerprints(layer: Any) -> dict[str, int | None]:
    """A checksum of each attribute, except callbacks, other layers, and our own attributes."""
    given = [field.name for field in fields(layer)] if hasattr(layer, "coordinator") else []
    own = vars(layer).keys() - {"strategy", "coordinator", "_sent", "_offset", *given}
    return {k: _fingerprint(x) for k, x in vars(layer).items() if k in own and not callable(x)}


def _fingerprint(value: Any) -> int | None:
    try:
        return crc32(pickle.dumps(value))  # The pickle is never loaded.
    except Exception:  # A value such as an open file is no part of a restart.
        return None
