"""Fitting a table to a paper's page. The widths are estimates, and LaTeX scales away the rest."""

from dataclasses import replace
from itertools import chain, groupby
from math import ceil
from textwrap import wrap
from typing import NamedTuple

from fedro_flwr.reporting.table import Table

# These widths are in points. A table's text is set in 9 points, and its details in 7.
_COLUMN, _PAGE = 235, 490
_LETTER, _SMALL_LETTER, _GAP = 4.5, 3.7, 8
_MOST_LINES = 42


class Float(NamedTuple):
    blocks: list[Table]  # Parts of one table, which are set one under the other.
    spans_page: bool = True  # Whether it needs both columns of a page.
    stacked: bool = False  # Whether each entry has its details under it.


def floats(table: Table) -> list[Float]:
    """Take the first of these that fits: a column, the page, stacked entries, several blocks."""
    rows, columns = table.entries.shape
    is_short = rows <= _MOST_LINES
    if is_short and (width := _width(table)) <= _PAGE:
        return [Float([table], width > _COLUMN)]
    if 2 * rows <= _MOST_LINES and _width(table, stacked=True) <= _PAGE:
        return [Float([table], stacked=True)]
    # Columns under one heading stay together, unless they are too wide by themselves.
    groups = [[*xs] for _, xs in groupby(range(columns), lambda x: table.headings[x][:-1] or x)]
    if any(_width(_part(table, group)) > _PAGE for group in groups):
        groups = [[x] for x in range(columns)]
    for size in (ceil(len(groups) / parts) for parts in range(1, len(groups) + 1)):
        across = [[*chain(*groups[k : k + size])] for k in range(0, len(groups), size)]
        if all(_width(_part(table, xs)) <= _PAGE for xs in across):
            break
    tall = ceil(rows / ceil(rows / _MOST_LINES))
    blocks = [_part(table, xs, slice(y, y + tall)) for xs in across for y in range(0, rows, tall)]
    most = max(1, _MOST_LINES // (tall + len(table.levels) + 1))
    return [Float(blocks[k : k + most]) for k in range(0, len(blocks), most)]


def broken(heading: str, span: int = 1) -> list[str]:
    """A heading in lines that are about as wide as the columns under it."""
    lines = wrap(heading.replace(" = ", "\0=\0"), 13 * span, break_long_words=False)
    return [line.replace("\0", " ") for line in lines]


def _part(table: Table, columns: list[int], rows: slice = slice(None)) -> Table:
    headings, entries = [table.headings[x] for x in columns], table.entries.iloc[rows, columns]
    return replace(table, labels=table.labels[rows], headings=headings, entries=entries)


def _width(table: Table, stacked: bool = False) -> float:
    widths = [_LETTER * max(map(len, each)) for each in zip(table.stub, *table.labels, strict=True)]
    for path, column in zip(table.headings, table.entries.to_numpy().T, strict=True):
        text = _LETTER * max(len(entry.text) for entry in column)
        detail = _SMALL_LETTER * max(len(entry.detail) for entry in column)
        heading = _LETTER * max(map(len, broken(path[-1])), default=0)
        widths.append(max(heading, max(text, detail) if stacked else text + detail + 3))
    return sum(widths) + _GAP * (len(widths) - 1)
