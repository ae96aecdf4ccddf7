"""Objects that are handed over from Python, as in a notebook, where they have no import path."""

from dataclasses import dataclass, field
from dis import get_instructions
from functools import partial
from hashlib import sha256
from inspect import ismethod, ismodule
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from fedro_flwr._util.trees import as_array
from fedro_flwr.user_code.sources import is_users

_PLAIN = str | bytes | int | float | complex | Path | range | None


@dataclass(frozen=True)
class UserObject:
    """A user's object with its digest. Two such objects are equal if their digests are."""

    value: Any = field(compare=False, repr=False)
    digest: str
    modules: tuple[str, ...] = field(default=(), compare=False)  # The user's modules that it uses.

    @staticmethod
    def of(value: Any) -> "UserObject":
        """Wrap a value with a digest that is the same in every process.

        The digest changes with the value's data, and with the user's code and globals that the
        value may reach.
        """
        seen: dict[int, Any] = {}
        digest = sha256(repr(_describe(value, seen)).encode()).hexdigest()[:16]
        modules = (each.__name__ for each in seen.values() if ismodule(each))
        return UserObject(value, digest, tuple(sorted(filter(is_users, modules))))


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    """Describe a value as nested lists. `seen` keeps objects alive, so that no id is used twice."""
    if isinstance(value, _PLAIN):
        return value
    if ismodule(value):
        seen[id(value)] = value
        return value.__name__
    if isinstance(value, FunctionType | type) and not _is_editable(value):
        return [value.__module__, value.__qualname__]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _describe_data(value)
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(each, seen)) for each in value)
    if isinstance(value, tuple):  # Python may share equal tuples, so their ids mean nothing.
        return [_describe(each, seen) for each in value]
    if id(value) in seen:
        return "again"
    seen[id(value)] = value
    return [_describe(each, seen) for each in _contents(value)]


def _contents(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if isinstance(value, dict):
        return [*value.items()]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, FunctionType):
        used = {k: value.__globals__[k] for k in _names(value.__code__) if k in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, type):
        members = vars(value).items()
        return [value.__bases__, *((k, v) for k, v in members if callable(v) or k[:2] != "__")]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod) or ismethod(value):
        return [value.__func__, getattr(value, "__self__", None)]
    slots = [
        getattr(value, name, None) for name in getattr(value, "__slots__", ()) if name[0] != "_"
    ]
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None), slots]


def _describe_data(value: Any) -> Any:
    if hasattr(value, "to_csv"):  # The value is a DataFrame or a Series of pandas.
        return sha256(value.to_csv().encode() + str(value.dtypes).encode()).hexdigest()
    if type(value).__name__.startswith("Uninitialized"):  # A lazy layer has no weights yet.
        return None
    array = as_array(value)
    data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    trains = getattr(value, "requires_grad", None)
    return [str(array.dtype), array.shape, trains, sha256(data).hexdigest()]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    loads = (each for each in get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [*(each.argval for each in loads), *(name for each in inner for name in _names(each))]


def _is_editable(definition: FunctionType | type) -> bool:
    return definition.__module__ == "__main__" or is_users(str(definition.__module__))
