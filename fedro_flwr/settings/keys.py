"""How a key is declared, and how its declaration becomes an error or a line of help."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from fedro_flwr._util.words import show
from fedro_flwr.errors import UsageError, normalise, unknown

Section = TypeVar("Section")

CLOSED = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

Whole = Annotated[int, Field(strict=True, ge=0)]
Count = Annotated[int, Field(strict=True, ge=1)]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NotNegative = Annotated[float, Field(strict=True, ge=0)]
AnySpelling = BeforeValidator(lambda value: normalise(value) if isinstance(value, str) else value)

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def key(default: Any, meaning: str, *, values: str | None = None, **limits: Any) -> Any:
    """Declare a key. `values` describes its allowed values, if its type and limits do not."""
    return Field(default, description=meaning, title=values, **limits)


@dataclass(frozen=True)
class Key:
    default: Any
    values: str
    meaning: str


@cache
def keys(section: Any) -> dict[str, Key]:
    """The keys of a section, which are those of its fields that were declared with `key`."""
    fields: dict[str, FieldInfo] = section.__pydantic_fields__
    return {
        name: Key(field.default, field.title or _values(field), field.description)
        for name, field in fields.items()
        if field.description
    }


def read(
    section: type[Section], values: Mapping[str, Any], prefix: str = "", **rest: Any
) -> Section:
    """Build a section from what a user typed. A mistake gets one line that names the key."""
    declared = keys(cast(Hashable, section))
    if strangers := values.keys() - declared.keys():
        raise unknown("key", prefix + min(strangers), [prefix + known for known in declared])
    try:
        return section(**values, **rest)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        given = values[name]
        typed = repr(given) if isinstance(given, str) else show(given)
        raise UsageError(f"{prefix}{name} must be {declared[name].values}, not {typed}") from None


def _values(field: FieldInfo) -> str:
    """A field's allowed values in words, such as "a whole number, at least 1; or null"."""
    *others, last = _alternatives(field.annotation, field.metadata)
    if not others:
        return last
    separator = "; or " if "," in others[-1] else " or "
    return ", ".join(others) + separator + last


def _alternatives(kind: Any, limits: list[Any]) -> list[str]:
    origin, members = get_origin(kind), get_args(kind)
    if origin is Annotated:
        extra = (each for info in members[1:] for each in getattr(info, "metadata", ()))
        return _alternatives(members[0], [*extra, *limits])
    if origin in (Union, UnionType):
        return [words for member in members for words in _alternatives(member, limits)]
    if origin is Literal:
        return [*map(show, members)]
    if kind not in (int, float):
        return {NoneType: ["null"], bool: ["true", "false"]}.get(kind, ["text"])
    bounds = {
        name: getattr(each, name) for each in limits for name in _BOUNDS if hasattr(each, name)
    }
    words = (f"{_BOUNDS[name]} {bounds[name]:,}" for name in _BOUNDS if name in bounds)
    return [f"{'a whole number' if kind is int else 'a number'}, {' and '.join(words)}"]
