"""A table's file as a DataFrame of its cells. Its index is the line that each row began on."""

import csv
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import clevercsv
import pandas as pd
from charset_normalizer import from_bytes
from pyarrow import ArrowException, parquet

from fedro_flwr._util.words import count
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.tasks.data.limits import check_cells
from fedro_flwr.tasks.data.options import TableOptions

_SAMPLE = 20_000  # characters, from which the separator is found
_MOST_TITLE_LINES = 50
_SAVE_AS = "save it as CSV in UTF-8, or as Parquet"

Line = tuple[int, list[str]]


def plain(name: object) -> str:
    """Without what people vary at will: letter case and spacing."""
    return " ".join(normalize("NFKC", str(name)).casefold().split())


def read_sheet(file: Path, options: TableOptions) -> tuple[pd.DataFrame, str]:
    """The cells, and what separated them. The header is the first line that names the label."""
    if file.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(file), ""
    if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{file.name} is a workbook; {_SAVE_AS}")
    # Among all encodings, a few accents or currency signs are too little to go by.
    encodings = [options.encoding] if options.encoding else ["utf_8", "utf_16", "cp1252"]
    if (
        decoded := from_bytes(file.read_bytes(), threshold=9, cp_isolation=encodings).best()
    ) is None:
        raise UsageError(
            f"{file.name} is no text in {', '.join(encodings)}; set data.encoding=, or {_SAVE_AS}"
        )
    if "\0" in (text := str(decoded)):
        raise UsageError(f"{file.name} holds NUL bytes, so it is damaged or no text; {_SAVE_AS}")
    dialect = clevercsv.Sniffer().detect(text[:_SAMPLE], delimiters=[*",;\t|"])
    if dialect is None or not dialect.delimiter:
        raise UsageError(f"{file.name} has no columns set apart by commas, semicolons or tabs")
    lines = [*_lines(text, dialect.delimiter, file.name)]
    if options.header:
        at = _find_header(lines, options.label, f"{file.name}, read as {decoded.encoding}")
        names, lines = lines[at][1], [each for each in lines[at:] if each[1] != lines[at][1]]
    else:
        names = [str(k + 1) for k in range(len(lines[0][1]) if lines else 0)]
    return _frame(names, lines, file.name), dialect.delimiter


def _read_parquet(file: Path) -> pd.DataFrame:
    try:
        about = parquet.read_metadata(file)
        check_cells(about.num_rows, about.num_columns)
        return numbered(pd.read_parquet(file))
    except (ArrowException, OSError) as error:
        raise UsageError(f"{file.name} is no Parquet file, or is damaged: {error}") from error


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """With rows from 1. An index that has a name is a column like any other."""
    check_cells(*frame.shape)
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _lines(text: str, separator: str, name: str) -> Iterator[Line]:
    """Those that hold anything."""
    stream, start = StringIO(text, newline=""), 1
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{name}, line {start}: {error}; check its quotes") from error


def _find_header(lines: list[Line], label: str, name: str) -> int:
    """Only titles may stand above it, and those fill few cells."""
    width = max((_filled(cells) for _, cells in lines[:_MOST_TITLE_LINES]), default=0)
    for at, (_, cells) in enumerate(islice(lines, _MOST_TITLE_LINES)):
        if _filled(cells) > max(1, width / 2) and plain(label) in map(plain, cells):
            return at
        if _filled(cells) > max(1, 0.75 * width):
            error = unknown("column", label, filter(None, map(str.strip, cells[:40])))
            raise UsageError(
                f"{name}: {error} (if it has no header, add data.header=false, and count its "
                f"columns from 1 to {len(cells)})"
            )
    raise UsageError(f"{name} has no header that names {label!r}")


def _frame(names: list[str], lines: list[Line], name: str) -> pd.DataFrame:
    check_cells(len(lines), len(names))
    needed = max((k + 1 for k, each in enumerate(names) if each.strip()), default=0)
    for number, cells in lines:
        if len(cells) != len(names) and (len(cells) < needed or _filled(cells[len(names) :])):
            raise UsageError(
                f"{name}, line {number} has {count(len(cells), 'cell')}, and the table has "
                f"{len(names)} columns; mend or remove that line"
            )
    rows = [(cells + [""] * (len(names) - len(cells)))[: len(names)] for _, cells in lines]
    index = pd.Index([number for number, _ in lines], name="line")
    return pd.DataFrame(rows, index, names, dtype=object)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
