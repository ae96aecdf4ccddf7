"""A table's file as a DataFrame of its cells. Its index is the line that each row began on."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from zipfile import is_zipfile

import clevercsv
import pandas as pd
import pyarrow
from charset_normalizer import from_bytes
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from fedro_flwr._util.words import count, listed, show
from fedro_flwr.data import limits
from fedro_flwr.data.columns.numbers import number
from fedro_flwr.data.columns.reading import Answer, Reading, plain
from fedro_flwr.data.files import damaged, unpacked_size
from fedro_flwr.errors import UsageError, unknown

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_SAMPLE = 20_000  # The separator is detected from this many characters.
_TOP = 50  # The header must be among this many lines.
_CELLS_AT_ONCE = 500_000
_SAVE_AS = "save it as CSV in UTF-8, or as Parquet"

Line = tuple[int, list[str]]


def read_sheet(file: Path, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """Read a table's file. Its header is the first line that has the most of these `names`."""
    if file.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(file)
    is_workbook = file.suffix.lower() in _WORKBOOKS
    every = _workbook_lines(file, names, reading) if is_workbook else _text_lines(file, reading)
    lines = _filled_lines(every, reading)
    if not (top := [*islice(lines, _TOP)]):
        raise UsageError(f"{file.name} has no columns")
    if not reading.options.header:
        return _frame([str(k + 1) for k in range(len(top[0][1]))], chain(top, lines), file.name)
    at = _find_header(top, names, file.name)
    header, below = top[at][1], [cells for _, cells in top[at + 1 :]]
    reading.lines[:] = [line for line in reading.lines if line > top[at][0]]
    rows = (line for line in chain(top[at + 1 :], lines) if line[1] != header)
    # R writes no header above its column of row names.
    shifted = {*map(len, below)} == {len(header) + 1} and any(row[-1].strip() for row in below)
    return _frame(["", *header] if shifted else header, rows, file.name)


def _filled_lines(lines: Iterable[Line], reading: Reading) -> Iterator[Line]:
    for line, cells in lines:
        if reading.trained:
            reading.lines.append(line)
        if "".join(cells).strip():
            yield line, cells


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Number the rows from 1. An index that has a name becomes an ordinary column."""
    limits.check_cells(*frame.shape)
    if {*frame.index.names} - {None, *frame.columns}:
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _read_parquet(file: Path) -> pd.DataFrame:
    try:
        about = parquet.read_metadata(file)
        limits.check_cells(about.num_rows, about.num_columns)
        return numbered(pd.read_parquet(file))
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{file.name} is no Parquet file, or is damaged: {error}") from error


def _workbook_lines(file: Path, names: Sequence[str], reading: Reading) -> Iterator[Line]:
    def lines(sheet: str) -> Iterator[Line]:
        found = book.get_sheet_by_name(sheet, load_merged_cells=file.suffix.lower() != ".ods")
        limits.check_cells(found.total_height, found.total_width)
        rows = found.to_python(skip_empty_area=False)
        # Cells merged down a column hold their value in each row. Cells merged across are titles.
        for (top, left), (bottom, _) in found.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return ((k, [*map(_cell_text, row)]) for k, row in enumerate(rows, 1))

    def has_header(sheet: str) -> bool:
        filled = (cells for _, cells in lines(sheet) if any(cells))
        return any(_named(cells, names) for cells in islice(filled, _TOP))

    if is_zipfile(file):
        limits.check_bytes(file.name, unpacked_size(file), limits.MOST_TABLE_BYTES)
    try:
        with CalamineWorkbook.from_path(file) as book:
            about, chosen = book.sheets_metadata, reading.options.sheet
            sheets = visible = [x.name for x in about if x.visible == SheetVisibleEnum.Visible]
            if chosen and not (sheets := [x.name for x in about if plain(x.name) == plain(chosen)]):
                raise unknown("sheet", chosen, visible)
            sheets = sheets if len(sheets) == 1 else [*filter(has_header, sheets)] or sheets
            if not sheets:
                raise UsageError(f"{file.name} has only hidden sheets; name one as data.sheet=")
            if len(sheets) > 1:
                answer = Answer("For the first", "sheet", sheets[0])
                reading.ask(f"{file.name} has the sheets {listed(sheets)}", answer)
                reading.settle()
            reading.notes.append(f"Read the sheet {sheets[0]!r} of {file.name}.")
            return lines(sheets[0])
    except (CalamineError, OSError) as error:
        raise UsageError(f"{file.name} cannot be read ({error}); {_SAVE_AS}") from error


def _cell_text(cell: object) -> str:
    """Write a workbook's cell as text. A duration counts in days, as in any other table."""
    return show(cell / timedelta(days=1) if isinstance(cell, timedelta) else cell)


def _text_lines(file: Path, reading: Reading) -> Iterator[Line]:
    text = _text(file, reading)
    dialect = clevercsv.Sniffer().detect(text[:_SAMPLE], delimiters=[*",;\t|"])
    separator = reading.separator = (dialect and dialect.delimiter) or "\t"
    height = max(text.count("\n"), text.count("\r"), 1)
    limits.check_cells(height, round(text.count(separator) / height) + 1)
    csv.field_size_limit(limits.MOST_TABLE_BYTES)
    stream, start = StringIO(text, newline=""), 1
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{file.name}, line {start}: {error}; check its quotes") from error


def _text(file: Path, reading: Reading) -> str:
    # The stream unpacks .gz and the like.
    with damaged(file), pyarrow.input_stream(file) as stream:
        data = stream.read(limits.MOST_TABLE_BYTES + 1)
    limits.check_bytes(file.name, len(data), limits.MOST_TABLE_BYTES)
    # A few accents or currency signs are too little to choose among all encodings.
    given = reading.options.encoding
    encodings = [plain(given).removesuffix("-sig")] if given else ["utf_8", "utf_16", "cp1252"]
    if (decoded := from_bytes(data, threshold=9, cp_isolation=encodings).best()) is None:
        raise UsageError(
            f"{file.name} is no text in {', '.join(encodings)}; set data.encoding=, or {_SAVE_AS}"
        )
    if "\0" in (text := str(decoded)):
        raise UsageError(f"{file.name} holds NUL bytes, so it is damaged or no text; {_SAVE_AS}")
    if not given and decoded.encoding == "cp1252":
        reading.notes.append(f"Read {file.name} as cp1252. If names look wrong, set data.encoding.")
    return text


def _find_header(top: list[Line], names: Sequence[str], file: str) -> int:
    """Return the header's index. Titles and comments may stand above it, but no rows of numbers."""
    width = mode(_filled(cells) for _, cells in reversed(top))
    wide = [(at, cells) for at, (_, cells) in enumerate(top) if _filled(cells) > width / 2]
    numeric, best, most = 0, 0, 0
    for at, cells in wide:
        is_comment = cells[0].startswith("#") and len(cells) != len(top[-1][1])
        if not is_comment and (named := _named(cells, names)) > most:
            best, most = at, named
        numeric += any(number(cell.strip(), "either") for cell in cells)
        if numeric > 2:
            break
    if most:
        return best
    if width == 1:
        raise UsageError(f"{file} has no columns set apart by commas, semicolons or tabs")
    cells = next((cells for _, cells in wide if not cells[0].startswith("#")), wide[0][1])
    error = unknown("column", names[0], filter(None, map(str.strip, cells[:200])))
    raise UsageError(
        f"{file}: {error} (if it has no header, add data.header=false, and count its columns from "
        f"1 to {len(cells)})"
    )


def _frame(names: list[str], lines: Iterable[Line], file: str) -> pd.DataFrame:
    needed = max((k + 1 for k, each in enumerate(names) if each.strip()), default=0)

    def padded(line: int, cells: list[str]) -> list[str]:
        if len(cells) < needed or _filled(cells[len(names) :]):
            raise UsageError(
                f"{file}, line {line} has {count(len(cells), 'cell')}, and the table has "
                f"{len(names)} columns; mend or remove that line"
            )
        return (cells + [""] * (len(names) - len(cells)))[: len(names)]

    def part(some: Iterable[Line]) -> pd.DataFrame:
        # One flat list is used, since a list for each row would keep the garbage collector busy.
        starts, flat = list[int](), list[str]()
        for line, cells in some:
            starts.append(line)
            flat += cells if len(cells) == len(names) else padded(line, cells)
        columns = {k: flat[k :: len(names)] for k in range(len(names))}
        return pd.DataFrame(columns, pd.Index(starts, int), dtype="string[pyarrow]")

    parts, lines = list[pd.DataFrame](), iter(lines)
    while not parts or len(parts[-1]):
        parts.append(part(islice(lines, _CELLS_AT_ONCE // len(names) + 1)))
    return pd.concat(parts).set_axis(names, axis=1).rename_axis("line")


def _named(cells: list[str], names: Sequence[str]) -> int:
    return len({*map(plain, names)} & {*map(plain, cells)})


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
