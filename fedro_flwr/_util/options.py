"""The types of the options of attacks and clients. A type says which values are accepted."""

from types import NoneType
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

from fedro_flwr.errors import finite, flag, positive, share, unknown, whole

Flag: TypeAlias = Annotated[bool, flag]
Positive: TypeAlias = Annotated[float, positive]
Number: TypeAlias = Annotated[float, finite]
Share: TypeAlias = Annotated[float, share]
Index: TypeAlias = Annotated[int, whole]
Direction: TypeAlias = Literal["std", "mean", "sign"]


def check_option(name: str, kind: Any, value: object) -> None:
    """Check a value if `kind` is a Literal or is annotated with its check, perhaps `| None`."""
    parts = get_args(kind)
    if NoneType in parts:
        if value is not None:
            check_option(name, parts[0], value)
    elif get_origin(kind) is Annotated and callable(parts[1]):
        parts[1](name, value)
    elif get_origin(kind) is Literal and value not in parts:
        raise unknown(name, str(value), parts)
