"""The options of `data=table`, `data=arrays` and `data=huggingface`."""

import csv
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from fedro_flwr.settings.keys import CLOSED, AnySpelling, key


def _texts(value: Any) -> tuple[str, ...]:
    """Read a list, which arrives as one text if its members have brackets or other signs."""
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
Layout = Literal["images", "time_first", "time_last"]
_COLUMNS = "a list of columns"


@dataclass(frozen=True, config=CLOSED)
class TableOptions:
    label: _Name = key("", "The column to predict. This key is required", values="its name")
    client: _Name | None = key(
        None,
        "The column that names each row's client, such as a hospital. If unset, `partition` "
        "divides the rows among `n` clients",
    )
    group: _Name | None = key(
        None,
        "A column such as a patient's id. Rows with the same value in it go all to training or "
        "all to testing. If unset, such a column is looked for by its name",
    )
    drop: _Names = key((), "Columns to leave out", values=_COLUMNS)
    keep: _Names = key(
        (),
        "Columns to use as they are, even if they seem to hold ids or mistaken values",
        values=_COLUMNS,
    )
    categories: _Names = key(
        (), "Columns whose numbers stand for categories, and are not quantities", values=_COLUMNS
    )
    merge: _Names = key(
        (),
        "Columns in which a short and a long form, such as `Y` and `yes`, are the same value",
        values=_COLUMNS,
    )
    missing: Annotated[tuple[str, ...], BeforeValidator(_texts)] = key(
        (),
        "Further values that stand for a missing value: `-999` applies to all columns, and "
        "`chol:0` only to the column chol",
        values="a list",
    )
    task: _Task = key(
        None,
        "The kind of task. If unset, a label of text or of at most 10 different whole numbers "
        "means classification. With 11 to 20 the run stops to ask, and any other label means "
        "regression",
    )
    test: _Share | str = key(
        0.2,
        "The fraction of each client's rows to test on, or the path of a second table that holds "
        "the test rows",
    )
    header: bool = key(
        True,
        "Whether the table has a line of column names. If it has none, the columns are named 1, 2 "
        "and so on",
    )
    sheet: _Name | None = key(
        None,
        "The sheet to read from a workbook. If unset, it is the sheet that has the label column",
    )
    encoding: _Name | None = key(
        None,
        "The encoding of a text file. If unset, it is whichever fits of UTF-8, UTF-16 and "
        "Windows-1252",
    )
    match_case: bool | None = key(
        None,
        "Whether `Graz` and `GRAZ` are different values. If unset, the run stops when two values "
        "differ only in case",
    )
    decimal: Annotated[Literal["point", "comma", "either"], AnySpelling] | None = key(
        None, "The decimal mark in numbers. If unset, it is the mark that fits more cells"
    )
    day_first: bool | None = key(
        None,
        "Whether the day comes first in a date such as 01/02/2024. If unset, the run stops when a "
        "column's dates fit both orders",
    )
    last_year: Annotated[int, Field(ge=1900, le=2200)] | None = key(
        None,
        "The latest year that a year of two digits can stand for. If unset, the range is 1969 to "
        "2068, and the run stops at a year in the future",
    )


@dataclass(frozen=True, config=CLOSED)
class DataSetOptions:
    dataset: _Name | None = key(
        None, "The data set's name on the hub. `data.root` gives a local copy"
    )
    subset: _Name | None = key(None, "The name of its config, if it has several")
    revision: _Name | None = key(None, "Its branch, tag or commit on the hub")
    splits: _Names = key((), "The training split, and any test split", values="a list of splits")
    test: _Share = key(0.2, "The fraction of each client's rows to test on, without a test split")
    size: Annotated[int, Field(strict=True, ge=1, le=1024)] | None = key(
        None, "The width of the images. If unset, it is the first one's shorter side, up to 64"
    )


@dataclass(frozen=True, config=CLOSED)
class HubOptions(DataSetOptions, TableOptions):
    """A data set with neither images nor arrays is a table, and takes a table's options."""


@dataclass(frozen=True, config=CLOSED)
class ArrayOptions:
    task: _Task = key(
        None,
        "The kind of task. If unset, labels of text or of at most 20 different whole numbers mean "
        "classification, and any others mean regression",
    )
    test: _Share = key(0.2, "The fraction of each client's examples to test on")
    layout: Annotated[Layout, AnySpelling] | None = key(
        None,
        "What an `x` of three axes holds: `images` of (N, H, W), or series of measurements, which "
        "are (N, T, F) under `time_first` and (N, F, T) under `time_last`. If unset, the run stops "
        "to ask unless they are plainly images",
    )
