"""CSV that a spreadsheet opens without running anything."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedro_flwr.reporting.document import Document
from fedro_flwr.reporting.words import printable

_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")
# Where the list separator is a semicolon, a spreadsheet starts a new field after one.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[=+\-@])""")


def sheet(lines: Sequence[Mapping[str, Any]], first: Iterable[str] = ()) -> str:
    header = list(dict.fromkeys([*first, *(key for line in lines for key in line)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows([_inert(line.get(key)) for key in header] for line in lines)
    return text.getvalue()


def table_sheet(document: Document) -> str:
    """The tables one under another, with every number in a field of its own."""
    lines: list[dict[str, Any]] = []
    header: dict[str, list[str]] = {}
    for table in document.tables:
        for line in table.lines:
            lines.append(fields := dict(line.data))
            header |= {key: [key] for key in line.data}
            for column, entry in zip(table.columns, line.entries, strict=True):
                names = header.setdefault(column.name, [column.name])
                for suffix, value in entry.data.items():
                    if value is not None:
                        names.append(name := f"{column.name} {suffix}".strip())
                        fields[name] = value
    return sheet(lines, first=(name for names in header.values() for name in names))


def _inert(value: Any) -> Any:
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub("'", printable(value))
