"""Numbers as people write them: with either decimal mark, thousands, a currency or a unit."""

import re
from collections import Counter
from collections.abc import Collection

_SYMBOLS = str.maketrans("−", "-", "$€£¥%")
# Before the decimals, and between the thousands.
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
_PLAINEST = re.compile(r"-?\d+\.?\d*")
_WITH_UNIT = re.compile(r"[+-]?[\d.,]*\d ?([^\W\d][\w/^]{0,9}|°[cf]?)")


def number(cell: str, decimal: str, unit: str = "") -> float | None:
    """`cell` is in lower case."""
    if decimal != "comma" and _PLAINEST.fullmatch(cell):  # as most are, and this is quicker
        return float(cell)
    cell = cell.removesuffix(unit).translate(_SYMBOLS).strip()
    return float(cell.translate(_TO_FLOAT[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def common_unit(cells: Collection[str]) -> str:
    """The one that follows a number in most of the cells, if there is one."""
    units = Counter(match[1] for cell in cells if (match := _WITH_UNIT.fullmatch(cell)))
    return next((unit for unit, times in units.items() if 2 * times > len(cells)), "")


def likelier_mark(cells: Collection[str]) -> str | None:
    """The decimal mark that more of the cells agree with."""
    point, comma = (sum(number(c, each) is not None for c in cells) for each in ("point", "comma"))
    return None if point == comma else "point" if point > comma else "comma"


def two_faced(cell: str) -> bool:
    """Whether its one mark could stand before decimals or before thousands, as in 1,250."""
    point, comma = number(cell, "point"), number(cell, "comma")
    return point is not None and comma is not None and point != comma


def mixed_marks(cells: Collection[str], decimal: str) -> str | None:
    """A cell like 1,279 in a column that has decimals, but never beside a mark of thousands."""
    mark, group = _MARKS[decimal]
    grouped = [cell for cell in cells if group and group in cell]
    if grouped and all(map(two_faced, grouped)) and any(mark in cell for cell in cells):
        return grouped[0]
    return None
