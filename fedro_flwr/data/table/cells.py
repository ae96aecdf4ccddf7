"""A table's cells under tidy names, without the rows and columns that only a person needs."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedro_flwr.data.columns.column import GAPS, as_text, bare_numbers, spread
from fedro_flwr.data.columns.numbers import number
from fedro_flwr.data.columns.reading import Reading, plain
from fedro_flwr.data.table.sheet import numbered, read_sheet
from fedro_flwr.errors import UsageError, unknown

_EDGE = 3  # This many rows at either end may be headings or totals.
_LEAST_ROWS = 5  # A heading or a total can be recognised only beside this many rows.
TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median):?")


def read_cells(source: Path | pd.DataFrame, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """Read a table, without second headers and unnamed columns (margins, or a saved index)."""
    frame = read_sheet(source, names, reading) if isinstance(source, Path) else numbered(source)
    tidy = [re.sub(r"^Unnamed: [\d.]+$", "", " ".join(str(name).split())) for name in frame]
    for name, times in Counter(map(plain, filter(None, tidy))).items():
        if times > 1:
            raise UsageError(f"{times} columns are named {name!r}; rename all but one")
    for k in (k for k, name in enumerate(tidy) if not name and not reading.trained):
        cells = as_text(frame.iloc[:, k])
        if (cells != "").any() and (any(tidy[:k]) or not cells.is_unique):
            raise UsageError(f"column {k + 1} holds values but has no name; give it one")
    frame = frame.set_axis(tidy, axis=1).drop(columns="", errors="ignore")
    for _ in range(_EDGE if isinstance(source, Path) or not reading.trained else 0):
        if len(frame) > _LEAST_ROWS and _begins_with_a_heading(frame):
            reading.notes.append(f"Left out {frame.index.name} {frame.index[0]}, a second header.")
            frame = frame.iloc[1:]
    return frame


def find(frame: pd.DataFrame, name: str) -> str:
    if (found := {plain(each): each for each in frame}.get(plain(name))) is None:
        raise unknown("column", name, frame.columns[:200])
    return str(found)


def without_totals(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    ends = range(max(_LEAST_ROWS, len(frame) - _EDGE), len(frame))
    for at in [at for at in ends if _ends_with_a_total(frame.iloc[: at + 1], reading)][::-1]:
        reading.notes.append(f"Left out {frame.index.name} {frame.index[at]}, a total.")
        frame = frame.drop(frame.index[at])
    return frame


def _begins_with_a_heading(frame: pd.DataFrame) -> bool:
    """Tell whether the first row has unique words above numbers, or sentences above categories."""
    first = {name: cell for name, cell in _row(frame, 0).items() if cell not in GAPS}
    if any(number(cell, "either") is not None for cell in first.values()):
        return False
    above_numbers = above_few = 0
    for name in first:
        text = as_text(frame[name])
        if (text == text.iloc[0]).sum() > 1:
            return False
        if np.isfinite(_numbers(text.iloc[:100], "either")).mean() > 0.5:
            above_numbers += 1
        elif 4 * len(text.cat.categories) <= len(text):
            above_few += 1
    are_sentences = all(" " in cell for cell in first.values())
    return above_numbers + above_few >= 2 and (above_numbers > 0 or are_sentences)


def _ends_with_a_total(frame: pd.DataFrame, reading: Reading) -> bool:
    """Tell whether the last row's only word is a unique "total", or the row holds two sums."""
    last = _row(frame, -1)
    words = [k for k, cell in last.items() if cell not in GAPS and number(cell, "either") is None]
    if len(words) == 1 and TOTAL.fullmatch(last[words[0]]):
        text = as_text(frame[words[0]])
        if (text == text.iloc[-1]).sum() == 1:
            return True
    totals = {name: x for name, cell in last.items() if (x := number(cell, reading.decimal))}

    def holds_sum(name: str) -> bool:
        above, total = frame[name].iloc[:-1], totals[name]
        if (
            np.nansum(_numbers(above.iloc[:: len(above) // 100 + 1], reading.decimal))
            > 1.01 * total
            > 0
        ):
            return False  # A sample already exceeds the total, so the rest need not be read.
        values = _numbers(above, reading.decimal)
        return bool(np.sum(values > 0) > 2 and np.isclose(np.nansum(values), total, 1e-3))

    return sum(map(holds_sum, totals)) >= 2


def _row(frame: pd.DataFrame, at: int) -> dict[str, str]:
    return dict(zip(frame, map(plain, frame.iloc[at]), strict=True))


def _numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    if (bare := bare_numbers(cells, decimal)) is not None:
        return bare
    text = as_text(cells)
    return spread(np.array([number(plain(c), decimal) for c in text.cat.categories], float), text)
