"""The options of `data=table` and `data=arrays`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from fedro_flwr.settings.keys import CLOSED, AnySpelling, key


def _names(value: Any) -> Any:
    names = value.strip("[]").split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        names = [] if names is None else [names]
    return tuple(filter(None, (str(name).strip() for name in names)))


_Name = Annotated[str, BeforeValidator(str)]
_Share = Annotated[float, Field(strict=True, gt=0, lt=1)]
_Task = Annotated[Literal["classification", "regression"], AnySpelling] | None
_ABOUT_TASK = "null is classification for text, and for whole numbers with at most 20 values"


@dataclass(frozen=True, config=CLOSED)
class TableOptions:
    label: _Name = key("", "The column to predict, which must be given", values="its name")
    client: _Name | None = key(None, "The column that says whose each row is")
    drop: Annotated[tuple[str, ...], BeforeValidator(_names)] = key(
        (), "Columns to leave out", values="a list of names"
    )
    task: _Task = key(None, _ABOUT_TASK)
    test: _Share | str = key(
        0.2, "The share of each client's rows to test on, or a second table that holds them"
    )
    header: bool = key(True, "Without one, the columns are named 1, 2 and so on")
    encoding: _Name | None = key(None, "null is UTF-8, UTF-16 or Windows-1252, whichever fits")
    match_case: bool | None = key(
        None, "Whether `Graz` and `GRAZ` are two values. null asks, if it comes to that"
    )
    decimal: Annotated[Literal["point", "comma"], AnySpelling] | None = key(
        None, "The mark before decimals. null is the one that more cells agree with"
    )


@dataclass(frozen=True, config=CLOSED)
class ArrayOptions:
    task: _Task = key(None, _ABOUT_TASK)
    test: _Share = key(0.2, "The share of each client's rows to test on")
