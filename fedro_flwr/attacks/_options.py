"""Types of options. Each carries the check that `make_attack` runs on a value."""

import math
from numbers import Real
from typing import Annotated, Literal, TypeAlias, get_args

from fedro_flwr.errors import UsageError, positive, unknown, whole

_Directions: TypeAlias = Literal["std", "mean", "sign"]


def _finite(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {value!r}")


def _direction(name: str, value: object) -> None:
    if value not in get_args(_Directions):
        raise unknown(name, str(value), get_args(_Directions))


Positive: TypeAlias = Annotated[float, positive]
OptionalNumber: TypeAlias = Annotated[float | None, _finite]
OptionalIndex: TypeAlias = Annotated[int | None, whole]
Direction: TypeAlias = Annotated[_Directions, _direction]
