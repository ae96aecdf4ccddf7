"""Types of options. Each carries the check that `make_attack` runs on a value."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, get_args

from fedro_flwr.errors import finite, flag, positive, unknown, whole

_Directions: TypeAlias = Literal["std", "mean", "sign"]


def one_of(literal: Any) -> Callable[[str, object], None]:
    def check(name: str, value: object) -> None:
        if value not in get_args(literal):
            raise unknown(name, str(value), get_args(literal))

    return check


Flag: TypeAlias = Annotated[bool, flag]
Positive: TypeAlias = Annotated[float, positive]
Number: TypeAlias = Annotated[float, finite]
OptionalNumber: TypeAlias = Annotated[float | None, finite]
Index: TypeAlias = Annotated[int, whole]
OptionalIndex: TypeAlias = Annotated[int | None, whole]
Direction: TypeAlias = Annotated[_Directions, one_of(_Directions)]
