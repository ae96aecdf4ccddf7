"""What a column's cells mean: numbers, dates or categories. Where that is in doubt, we ask."""

import re
from typing import Any, Literal, NamedTuple
from unicodedata import normalize
from warnings import catch_warnings

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data.sheet import plain

Decimal = Literal["point", "comma"]

_GAPS = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"}
_GAPS_AMONG_NUMBERS = _GAPS | {"none", "-", "–", "—", "--", ".", "missing", "n.a."}
# Before the decimals, and between the thousands.
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, (mark, group) in _MARKS.items()
}
_SYMBOLS = str.maketrans("−", "-", "$€£¥%")
# Formats of dates that pandas does not guess.
_OF_SPREADSHEETS = ["%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%Y %I:%M %p"]
_FEW = 12  # values. Where some of so few are words, as in 1, 2, 3+, all are categories
_SAMPLE = 1000
_A_DAY = np.timedelta64(1, "D")


class Column(NamedTuple):
    kind: Literal["number", "date", "category"]
    values: pd.Series  # floats, with dates in days; or text. A gap is NaN


def decimal_mark(frame: pd.DataFrame, separator: str) -> Decimal:
    """The one that more of the cells agree with."""
    columns = (column for _, column in frame.items() if _is_text(column))
    cells = [
        _without_symbols(plain(cell)) for each in columns for cell in _distinct(each)[:_SAMPLE]
    ]
    point, comma = ({c for c in cells if _NUMBER[each].fullmatch(c)} for each in _MARKS)
    unusual = {","} if separator in (",", "") else {",", "."}
    doubtful = sorted(cell for cell in point & comma if unusual & {*cell})
    if len(point) == len(comma) and doubtful:
        raise UsageError(
            f"{doubtful[0]} could have decimals or thousands; add data.decimal=point or "
            "data.decimal=comma, for the mark that stands before decimals"
        )
    return "comma" if len(comma) > len(point) else "point"


def read_column(column: pd.Series, decimal: Decimal) -> Column:
    if types.is_datetime64_any_dtype(column):
        return Column("date", _days(pd.to_datetime(column, utc=True)))
    if types.is_timedelta64_dtype(column):
        return Column("number", column / _A_DAY)
    if not _is_text(column):
        return _finite(column.astype(float), column)
    text = as_text(column)
    cells = {cell: plain(cell) for cell in _distinct(text)}
    filled = {cell: each for cell, each in cells.items() if each not in _GAPS_AMONG_NUMBERS}
    if filled and not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = {cell: _number(each, decimal) for cell, each in filled.items()}
        if not (words := [cell for cell, number in numbers.items() if number is None]):
            return _finite(text.map(numbers).astype(float), column)
        if (days := _dates(text, [*filled])) is not None:
            return Column("date", days)
        other: Decimal = "comma" if decimal == "point" else "point"
        strays = [cell for cell in words if _number(filled[cell], other) is None]
        if (len(filled) > _FEW or not strays) and 2 * len(strays) < len(filled):
            raise fault(column, text == (strays or words)[0], "is no number like the others")
    return Column("category", text.mask(text.map(cells).isin(_GAPS)))


def as_text(column: pd.Series) -> pd.Series:
    """Each cell without spare spaces. 3.0 is "3", and a gap is ""."""
    if not types.is_string_dtype(column) and not types.is_numeric_dtype(column):
        column = column.astype(object).map(str, na_action="ignore")  # lists have no hash
    spelt = {cell: _spelling(cell) for cell in _distinct(column)}
    return column.astype(object).map(spelt).fillna("").astype(object)


def one_spelling(column: Column, match_case: bool | None) -> Column:
    """Values that differ only in letter case may be slips, or be A and a."""
    if column.kind != "category" or match_case:
        return column
    text, first = column.values, dict[str, str]()
    same = {cell: first.setdefault(plain(cell), cell) for cell in _distinct(text)}
    if match_case is None and (cell := next((k for k in same if same[k] != k), None)):
        remedy = "add data.match_case=false if they are one value, and true if they are two"
        raise fault(text, text == cell, f"differs from {same[cell]!r} only in case", remedy)
    return Column("category", text.map(same))


def categories(text: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's number, -1 for a gap, and the names. Those are sorted, digits by their value."""
    names = sorted(
        _distinct(text),
        key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), plain(name)), name),
    )
    codes = text.map({name: k for k, name in enumerate(names)})
    return codes.fillna(-1).to_numpy(int), tuple(names)


def fault(column: pd.Series, where: pd.Series, problem: str, remedy: str = "") -> UsageError:
    """About the first cell `where` this is true."""
    at = int(np.argmax(where))
    return UsageError(
        f"{column.index.name} {column.index[at]}: {str(column.iloc[at])[:40]!r} in column "
        f"{column.name!r} {problem}; {remedy or 'mend that cell, or add the column to data.drop'}"
    )


def _is_text(column: pd.Series) -> bool:
    return types.is_bool_dtype(column) or not types.is_numeric_dtype(column)


def _distinct(column: pd.Series) -> list[Any]:
    try:
        return list(column.dropna().unique())
    except TypeError:
        raise UsageError(f"column {column.name!r} holds lists; add it to data.drop") from None


def _spelling(cell: object) -> str:
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return " ".join(normalize("NFC", text).split())


def _without_symbols(cell: str) -> str:
    return cell.translate(_SYMBOLS).strip()


def _number(cell: str, decimal: Decimal) -> float | None:
    if not _NUMBER[decimal].fullmatch(cell := _without_symbols(cell)):
        return None
    mark, group = _MARKS[decimal]
    return float(cell.translate(str.maketrans(mark, ".", f"{group} '’")))


def _finite(numbers: pd.Series, column: pd.Series) -> Column:
    if (huge := numbers.abs() > 1e100).any():
        raise fault(column, huge, "is too large")
    return Column("number", numbers)


def _dates(text: pd.Series, cells: list[str]) -> pd.Series | None:
    """In days, or None if these are no dates."""
    first = pd.Series(cells[:5])
    with catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(cell, dayfirst=day) for cell in first for day in (False, True)
        ]
    known = [
        "ISO8601" if g.startswith("%Y-") else g
        for g in guesses
        if g and "%Y" in g and not re.match("%Y.%d", g)
    ]
    formats = [
        each
        for each in dict.fromkeys([*known, *_OF_SPREADSHEETS])
        if pd.to_datetime(first, format=each, errors="coerce", utc=True).notna().any()
    ]
    if not formats:
        return None
    readings = [
        _days(pd.to_datetime(pd.Series(cells, cells), format=each, errors="coerce", utc=True))
        for each in formats
    ]
    best = max(readings, key=pd.Series.count)
    remedy = "write the dates like 2024-01-31, or add the column to data.drop"
    if 2 * best.count() <= len(cells):
        return None
    if best.isna().any():
        raise fault(text, text == best.isna().idxmax(), "is no date like the others", remedy)
    for other in readings:
        if other.notna().all() and (differs := other != best).any():
            raise fault(text, text == differs.idxmax(), "has its day first or second", remedy)
    return text.map(best)


def _days(times: pd.Series) -> pd.Series:
    return (times - pd.Timestamp(0, tz="UTC").as_unit("s")) / _A_DAY
