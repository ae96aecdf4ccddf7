"""A report before it takes any format. All text here is raw: each format escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any


@dataclass(frozen=True)
class Entry:
    text: str
    detail: str = ""  # follows the text, with less emphasis
    bold: bool = False
    data: dict[str, Any] = field(default_factory=dict)  # for CSV, by the suffix of its column

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(frozen=True)
class Column:
    heading: tuple[str, ...]  # from the top level down; as many levels in every column
    name: str  # for CSV


@dataclass(frozen=True)
class Line:
    labels: tuple[str, ...]
    entries: list[Entry]
    data: dict[str, Any] = field(default_factory=dict)  # for CSV: the settings of this line


@dataclass(frozen=True)
class Table:
    title: str
    stub: tuple[str, ...]  # headings of the lines' labels
    columns: list[Column]
    lines: list[Line]
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of_text(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> "Table":
        lines = [Line((), [Entry(text, data={"": text}) for text in row]) for row in rows]
        return Table(title, (), [Column((name,), name) for name in header], lines)

    @property
    def wide(self) -> bool:
        """Whether a page has too little room to set each entry's details beside it."""
        columns = zip(*(line.entries for line in self.lines), strict=True)
        return sum(max(len(str(entry)) for entry in column) + 2 for column in columns) > 150

    def headings(self) -> list[list[tuple[str, int]]]:
        """For each level, the headings and how many columns each spans."""
        paths = [column.heading for column in self.columns]
        return [
            [(path[-1], len(list(same))) for path, same in groupby(p[: level + 1] for p in paths)]
            for level in range(len(paths[0]))
        ]


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Document:
    title: str
    summary: list[str]
    tables: list[Table]
    notes: list[str]
    problems: list[str]
