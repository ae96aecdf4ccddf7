"""Numbers as people write them: with either decimal mark, thousands, a currency or a unit."""

import re
from collections import Counter
from collections.abc import Collection

_SYMBOLS = str.maketrans("−", "-", "$€£¥%")
# For each notation, the marks before the decimals and the marks between the thousands.
_MARKS = {"point": (".", ","), "comma": (",", "."), "either": (".,", "")}
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for decimal, (mark, group) in _MARKS.items()
}
_TO_FLOAT = {
    decimal: str.maketrans(mark, "." * len(mark), f"{group} '’")
    for decimal, (mark, group) in _MARKS.items()
}
_BARE_NUMBER = re.compile(r"-?\d+\.?\d*")
_WITH_UNIT = re.compile(r"[+-]?[\d.,]*\d ?([^\W\d][\w/^]{0,9}|°[cf]?)")


def number(cell: str, decimal: str, unit: str = "") -> float | None:
    """Parse a cell that is in lower case. Return None if it is not a number."""
    if decimal != "comma" and _BARE_NUMBER.fullmatch(cell):  # Most cells take this quick path.
        return float(cell)
    cell = cell.removesuffix(unit).translate(_SYMBOLS).strip()
    return float(cell.translate(_TO_FLOAT[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def common_unit(cells: Collection[str]) -> str:
    """Return the unit that follows a number in most of the cells, or "" if there is none."""
    units = Counter(match[1] for cell in cells if (match := _WITH_UNIT.fullmatch(cell)))
    return next((unit for unit, times in units.items() if 2 * times > len(cells)), "")


def likelier_mark(cells: Collection[str]) -> str | None:
    """Return the decimal mark that more of the cells agree with, or None for a tie."""
    point, comma = (sum(number(c, each) is not None for c in cells) for each in ("point", "comma"))
    return None if point == comma else "point" if point > comma else "comma"


def has_ambiguous_mark(cell: str) -> bool:
    """Tell whether a cell's mark could stand before decimals or before thousands, as in 1,250."""
    point, comma = number(cell, "point"), number(cell, "comma")
    return point is not None and comma is not None and point != comma


def mixed_marks(cells: Collection[str], decimal: str) -> str | None:
    """Find a cell like 1,279 in a column that has decimals, but never both marks in one cell."""
    mark, group = _MARKS[decimal]
    grouped = [cell for cell in cells if group and group in cell]
    if grouped and all(map(has_ambiguous_mark, grouped)) and any(mark in cell for cell in cells):
        return grouped[0]
    return None
