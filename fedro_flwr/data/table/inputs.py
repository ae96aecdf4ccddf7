"""How a table's columns become a model's inputs, in training and for new rows alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fedro_flwr._util.words import count, listed, show
from fedro_flwr.data import features, limits
from fedro_flwr.data.columns.column import FEW, Column, Kind, decimal_mark, read_column
from fedro_flwr.data.columns.names import read_names
from fedro_flwr.data.columns.reading import Answer, Reading, cell_at, plain
from fedro_flwr.data.features import NO_VALUE, Scale
from fedro_flwr.data.options import TableOptions
from fedro_flwr.data.table.cells import read_cells, without_totals
from fedro_flwr.errors import UsageError
from fedro_flwr.settings.keys import read

_STORED_OPTIONS = (
    "label",
    "keep",
    "merge",
    "missing",
    "header",
    "match_case",
    "day_first",
    "last_year",
)


@dataclass(frozen=True)
class Number:
    name: str
    kind: Kind
    form: str
    scale: Scale


@dataclass(frozen=True)
class Category:
    name: str
    values: tuple[str | None, ...]


@dataclass(frozen=True)
class TableInputs:
    """The recipe for a table: first numbers and dates, then their gaps, then categories' codes."""

    numbers: tuple[Number, ...]
    categories: tuple[Category, ...]
    options: dict[str, Any]  # The options that apply to new rows too.
    decimal: str
    width: int  # The number of columns in the training table.
    kind: Literal["table"] = "table"

    @staticmethod
    def fit(
        columns: Mapping[str, Column], train: np.ndarray, reading: Reading, width: int
    ) -> "TableInputs":
        numbers, categories = [], []
        for name, (kind, values, form) in columns.items():
            if kind == "category":
                categories.append(Category(name, features.commonest(values, train)))
            else:
                scale = Scale.fit(values.to_numpy(), train, reading.lists("keep", name))
                numbers.append(Number(name, kind, form, scale))
        options = {name: getattr(reading.options, name) for name in _STORED_OPTIONS}
        options["decimal"] = "either" if reading.decimal == "either" else None
        return TableInputs(tuple(numbers), tuple(categories), options, reading.decimal, width)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(each.values) for each in self.categories)

    def of(self, columns: Mapping[str, Column], notes: list[str]) -> np.ndarray:
        for each in self.numbers:
            notes += _remarks(each.scale, columns[each.name])
        values = [columns[each.name].values.to_numpy() for each in self.numbers]
        inputs = features.scaled([each.scale for each in self.numbers], values)
        inputs += [features.places(columns[c.name].values, c.values) for c in self.categories]
        limits.check_cells(len(inputs[0]), len(inputs) + sum(self.widths), limits.MOST_INPUTS)
        return np.stack(inputs, axis=1, dtype=np.float32, casting="unsafe")

    def prepare(self, rows: Any, keys: Mapping[str, Any], notes: list[str]) -> np.ndarray:
        """Read new rows from a file or from memory. `keys` answer any questions about them.

        A row of a file that holds no example, such as an empty one, keeps its place as NaN.
        """
        lasting = {name: self.options.get(name) for name in (*_STORED_OPTIONS, "decimal")}
        stored, given = (read(TableOptions, each, "data.") for each in (lasting, keys))
        changes = {name: getattr(given, name) for name in keys}
        changes |= {k: getattr(stored, k) + v for k, v in changes.items() if isinstance(v, tuple)}
        reading = Reading(replace(stored, **changes), trained=True, notes=notes)
        frame = self._needed_columns(rows, reading)
        reading.decimal = decimal_mark(frame[[n.name for n in self.numbers]], reading, self.decimal)
        frame = without_totals(frame, reading) if reading.lines else frame
        columns = {
            n.name: read_column(frame[n.name], reading, n.kind, n.form) for n in self.numbers
        }
        for each in self.categories:
            known = [*filter(None, each.values)]
            text = read_names(frame[each.name], reading, known)
            if (unseen := text.notna() & ~text.isin(known)).any():
                notes.append(
                    f"{cell_at(text, unseen)} is no value that the model knows, and counts as a "
                    f"gap ({count(unseen.sum(), 'cell')})."
                )
            columns[each.name] = Column("category", text)
            _report_oddity(
                text, None if text.isin(known).any() else NO_VALUE, None in each.values, reading
            )
        for n in self.numbers:
            values = columns[n.name].values
            oddity = n.scale.oddity(values.to_numpy(), drifts=n.kind == "date")
            _report_oddity(values, oddity, n.scale.marked, reading)
        reading.settle()
        return _in_their_places(self.of(columns, notes), frame.index, reading)

    def _needed_columns(self, rows: Any, reading: Reading) -> pd.DataFrame:
        names = [*(each.name for each in self.numbers), *(each.name for each in self.categories)]
        frame = read_cells(_as_table(rows), names, reading)
        if not self.options["header"] and not reading.options.header:
            places = [str(k + 1) for k in range(self.width)]
            if frame.shape[1] != self.width:
                places = [k for k in places if k != self.options["label"]]
            if frame.shape[1] != len(places):
                raise UsageError(
                    f"the model's table had no header, so the rows need its {self.width} columns "
                    f"in their order, with or without the label; they have {frame.shape[1]}"
                )
            frame = frame.set_axis(places, axis=1)
        spelt = {plain(name): name for name in frame}
        if lacking := [repr(name) for name in names if plain(name) not in spelt]:
            raise UsageError(
                f"the rows lack the column{'s' if len(lacking) > 1 else ''} {listed(lacking, 20)}; "
                f"they have {listed([*frame], 20) or 'none'}"
            )
        if frame.empty:
            raise UsageError("there is no row to predict for")
        return frame[[spelt[plain(name)] for name in names]].set_axis(names, axis=1)


def _as_table(rows: Any) -> Path | pd.DataFrame:
    if isinstance(rows, str | PathLike):
        return Path(rows).expanduser()
    if isinstance(rows, Mapping | pd.Series) and not any(np.ndim(x) for _, x in rows.items()):
        return pd.DataFrame([dict(rows)])
    try:
        return pd.DataFrame(rows)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"give the rows as a DataFrame, a dict or a file's path ({error})"
        ) from None


def _report_oddity(cells: pd.Series, oddity: str | None, had_gaps: bool, reading: Reading) -> None:
    """Ask about an odd column. Only warn if it has few rows, or is empty and had gaps before."""
    problem = f"column {cells.name!r} {oddity}"
    may_be_right = len(cells) < FEW or (had_gaps and oddity == NO_VALUE)
    if oddity and not (may_be_right or reading.lists("keep", cells.name)):
        reading.ask(problem, Answer("If that is right", "keep", [cells.name]))
    elif oddity:
        reading.notes.append(f"The {problem}.")


def _in_their_places(x: np.ndarray, lines: pd.Index, reading: Reading) -> np.ndarray:
    places = np.searchsorted(reading.lines, lines)
    if not reading.lines or places[-1] < len(x):
        return x
    every = np.full((places[-1] + 1, x.shape[1]), np.nan, x.dtype)
    every[places] = x
    blank = listed([*map(str, np.delete(reading.lines[: len(every)], places))])
    reading.notes.append(f"These lines hold no example, and their predictions are empty: {blank}.")
    return every


def _remarks(scale: Scale, column: Column) -> list[str]:
    cells, remarks = column.values, []
    gaps = scale.gaps(cells.to_numpy())
    if (odd := gaps & cells.notna()).any():
        values = [show(x) for x in cells[odd].unique().tolist()] if column.kind == "number" else []
        remarks.append(
            f"In {cells.name!r}, took {count(odd.sum(), 'cell')} far from the rest for gaps"
            + (f": {listed(values, 5)}." if values else ".")
            + " See data.keep."
        )
    if (far := scale.beyond(cells.to_numpy()) & ~gaps).any():
        remarks.append(
            f"In {cells.name!r}, cut off {count(far.sum(), 'cell')} far from the rest, first in "
            f"{cells.index.name} {cells.index[far.argmax()]}."
        )
    return remarks
