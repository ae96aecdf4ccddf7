"""Markdown with pipe tables."""

import re
from collections.abc import Iterable

from fedro_flwr.reporting.document import Document, Entry, Table
from fedro_flwr.reporting.words import printable

# An underscore inside a word, and a bracket that opens no link, mean nothing to Markdown.
_MARKUP = re.compile(r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//)|^[-+]")


def markdown(document: Document) -> str:
    blocks = [f"# {_escape(document.title)}", *map(_escape, document.summary)]
    for table in document.tables:
        blocks += [f"## {_escape(table.title)}", _table(table), _list(table.notes)]
    blocks += [_list(document.notes), _list(document.problems)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    headings = (", ".join(filter(None, column.heading)) for column in table.columns)
    rows = [
        [_escape(text) for text in (*table.stub, *headings)],
        [":--"] * (len(table.stub) + len(table.columns)),
        *([*map(_escape, line.labels), *map(_entry, line.entries)] for line in table.lines),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _entry(entry: Entry) -> str:
    text = f"**{_escape(entry.text)}**" if entry.bold else _escape(entry.text)
    return f"{text} {_escape(entry.detail)}".strip()


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(item)}" for item in items)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
