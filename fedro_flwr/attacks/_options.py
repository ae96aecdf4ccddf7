"""The types of the built-in attacks' options. A type says which values `make_attack` accepts."""

from types import NoneType
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

from fedro_flwr.errors import finite, flag, positive, unknown, whole

Flag: TypeAlias = Annotated[bool, flag]
Positive: TypeAlias = Annotated[float, positive]
Number: TypeAlias = Annotated[float, finite]
Index: TypeAlias = Annotated[int, whole]
Direction: TypeAlias = Literal["std", "mean", "sign"]


def check_option(name: str, kind: Any, value: object) -> None:
    """`kind` is a Literal, or is annotated with its check. Either may be followed by `| None`."""
    parts = get_args(kind)
    if NoneType in parts:
        if value is not None:
            check_option(name, parts[0], value)
    elif get_origin(kind) is Annotated:
        parts[1](name, value)
    elif value not in parts:
        raise unknown(name, str(value), parts)
