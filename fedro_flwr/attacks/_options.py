"""Types of options. Each carries the check that `make_attack` runs on a value."""

from typing import Annotated, Literal, TypeAlias, get_args

from fedro_flwr.errors import finite, positive, unknown, whole

_Directions: TypeAlias = Literal["std", "mean", "sign"]


def _direction(name: str, value: object) -> None:
    if value not in get_args(_Directions):
        raise unknown(name, str(value), get_args(_Directions))


Positive: TypeAlias = Annotated[float, positive]
Number: TypeAlias = Annotated[float, finite]
OptionalNumber: TypeAlias = Annotated[float | None, finite]
OptionalIndex: TypeAlias = Annotated[int | None, whole]
Direction: TypeAlias = Annotated[_Directions, _direction]
