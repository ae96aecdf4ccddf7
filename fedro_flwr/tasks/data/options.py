"""The options of `data=table` and `data=arrays`."""

import csv
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from fedro_flwr.settings.keys import CLOSED, AnySpelling, key


def _texts(value: Any) -> tuple[str, ...]:
    """A list, which arrives as text if its members have brackets or other signs of their own."""
    if isinstance(value, str):
        inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        value = next(csv.reader([inner], skipinitialspace=True, escapechar="\\"), [])
    if not isinstance(value, list | tuple):
        value = [] if value is None else [value]
    return tuple(str(each).strip() for each in value)


_Names = Annotated[tuple[str, ...], BeforeValidator(lambda x: tuple(filter(None, _texts(x))))]
_Name = Annotated[str, BeforeValidator(str)]
_Share = Annotated[float, Field(strict=True, gt=0, lt=1)]
_Task = Annotated[Literal["classification", "regression"], AnySpelling] | None
_COLUMNS = "a list of columns"


@dataclass(frozen=True, config=CLOSED)
class TableOptions:
    label: _Name = key("", "The column to predict, which must be given", values="its name")
    client: _Name | None = key(None, "The column that says whose each row is")
    group: _Name | None = key(
        None,
        "The column, such as a patient's id, whose rows stay on one side of the split. If unset, "
        "it is found by its name",
    )
    drop: _Names = key((), "Columns to leave out", values=_COLUMNS)
    keep: _Names = key(
        (), "Columns to take as they are, though they look like ids or slips", values=_COLUMNS
    )
    categories: _Names = key((), "Columns whose numbers are codes", values=_COLUMNS)
    merge: _Names = key(
        (), "Columns in which short and long forms, such as `Y` and `yes`, are one", values=_COLUMNS
    )
    missing: Annotated[tuple[str, ...], BeforeValidator(_texts)] = key(
        (),
        "What else stands for a gap: `-999` anywhere, or `chol:0` in one column",
        values="a list",
    )
    task: _Task = key(
        None, "If unset, text and whole numbers with at most 10 values are taken for classes"
    )
    test: _Share | str = key(
        0.2, "The share of each client's rows to test on, or a second table that holds them"
    )
    header: bool = key(True, "Without one, the columns are named 1, 2 and so on")
    sheet: _Name | None = key(None, "A workbook's sheet. If unset, the one that names the label")
    encoding: _Name | None = key(None, "If unset, UTF-8, UTF-16 or Windows-1252, whichever fits")
    match_case: bool | None = key(
        None, "Whether `Graz` and `GRAZ` are two values. If unset, the run stops where both occur"
    )
    decimal: Annotated[Literal["point", "comma", "either"], AnySpelling] | None = key(
        None, "The mark before decimals. If unset, the one that more cells agree with"
    )
    day_first: bool | None = key(None, "Whether 01/02/2024 is in February, where no date shows it")
    last_year: Annotated[int, Field(ge=1900, le=2200)] | None = key(
        None, "The latest year that two digits can stand for"
    )


@dataclass(frozen=True, config=CLOSED)
class ArrayOptions:
    task: _Task = key(
        None, "If unset, text and whole numbers with at most 20 values are taken for classes"
    )
    test: _Share = key(0.2, "The share of each client's rows to test on")
