"""Tables for the terminal: bold where it can be shown, plain when piped."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, takewhile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from fedro_flwr.reporting.document import Document, Entry, Table
from fedro_flwr.reporting.words import FHAT, printable

GAP = 2
MOST_PROBLEMS = 5

_ASCII = {FHAT: "fhat", "α": "alpha", "±": "+-", "−": "-", "–": "-", "†": "!"}


def print_document(document: Document) -> None:
    console = Console(soft_wrap=True)
    console.print()
    console.print(_text(console, document.title, "bold"))
    for line in document.summary:
        console.print(_text(console, line))
    console.print()
    for table in document.tables:
        console.print(_text(console, table.title, "bold"))
        for block in _blocks(console, table):
            console.print(*_lines(console, block), sep="\n", end="\n\n")
        for note in table.notes:
            console.print(_text(console, note, "dim"))
        if table.notes and table is not document.tables[-1]:
            console.print()
    for note in document.notes:
        console.print(_text(console, note, "dim"))
    for problem in document.problems[:MOST_PROBLEMS]:
        console.print(_text(console, problem, "yellow"))
    if (more := len(document.problems) - MOST_PROBLEMS) > 0:
        console.print(Text(f"and {more} more, listed in report.html", "yellow"))
    if document.tables[-1].notes or document.notes or document.problems:
        console.print()


def print_paths(paths: Mapping[str, Path]) -> None:
    console = Console(soft_wrap=True)
    for name, path in paths.items():
        console.print(Text.assemble((f"{name:9}", "bold"), _text(console, str(path))))


def _blocks(console: Console, table: Table) -> Iterator[Table]:
    """A table too wide for the terminal continues below, broken between groups of columns."""

    def part(start: int, stop: int) -> Table:
        lines = [replace(line, entries=line.entries[start:stop]) for line in table.lines]
        return replace(table, columns=table.columns[start:stop], lines=lines)

    def fits(stop: int) -> bool:
        return max(line.cell_len for line in _lines(console, part(start, stop))) <= console.width

    start, end = 0, len(table.columns)
    while console.is_terminal and not fits(end) and start + 1 < end:
        stop = start + 1
        for level in table.headings():
            edges = [edge for edge in accumulate(n for _, n in level) if edge > start]
            if fitting := list(takewhile(fits, edges)):
                stop = fitting[-1]
                break
        yield part(start, stop)
        start = stop
    yield part(start, end)


def _lines(console: Console, table: Table) -> list[Text]:
    stub, levels = len(table.stub), table.headings()
    indents = _indents(table)
    body = [
        [(_text(console, label), 1) for label in line.labels]
        + [
            (_entry(console, entry, indent), 1)
            for entry, indent in zip(line.entries, indents, strict=True)
        ]
        for line in table.lines
    ]
    head = [
        [(_text(console, name if level is levels[-1] else ""), 1) for name in table.stub]
        + [(_text(console, text), span) for text, span in level]
        for level in levels
    ]
    widths = [0] * (stub + len(table.columns))
    for row in body + head[::-1]:  # a heading widens its last column if it needs more room
        for (text, span), stop in zip(row, accumulate(span for _, span in row), strict=True):
            widths[stop - 1] += max(0, text.cell_len + GAP - sum(widths[stop - span : stop]))
    rule = Text(("─" if _unicode(console) else "-") * (sum(widths) - GAP), "dim")
    return [*(_join(row, widths) for row in head), rule, *(_join(row, widths) for row in body)]


def _indents(table: Table) -> list[int]:
    """How many digits stand before the decimal point in each column, at most."""
    columns = zip(*(line.entries for line in table.lines), strict=True)
    return [max(map(_digits, entries)) for entries in columns]


def _digits(entry: Entry) -> int:
    whole = entry.text.partition(".")[0]
    return len(whole) if whole.isdecimal() else 0


def _entry(console: Console, entry: Entry, digits: int) -> Text:
    text = Text(" " * (digits - _digits(entry)) if _digits(entry) else "")
    text += _text(console, entry.text, "bold" if entry.bold else "")
    return text + " " + _text(console, entry.detail, "dim") if entry.detail else text


def _join(row: list[tuple[Text, int]], widths: list[int]) -> Text:
    line = Text()
    for (text, _), stop in zip(row, accumulate(span for _, span in row), strict=True):
        line += text
        line.pad_right(sum(widths[:stop]) - line.cell_len)
    line.rstrip()
    return line


def _text(console: Console, raw: str, style: str = "") -> Text:
    text = printable(raw)
    if not _unicode(console):
        for fancy, simple in _ASCII.items():
            text = text.replace(fancy, simple)
        text = text.encode(console.encoding, "replace").decode(console.encoding)
    return Text.assemble((text, style))


def _unicode(console: Console) -> bool:
    return console.encoding.startswith("utf")
