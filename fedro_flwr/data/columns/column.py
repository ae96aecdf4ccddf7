"""What a column's cells mean: numbers, dates or categories, and which of them are gaps."""

import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow
from pandas.api import types

from fedro_flwr._util.words import count, show
from fedro_flwr.data.columns import numbers
from fedro_flwr.data.columns.dates import A_DAY, days, read_dates
from fedro_flwr.data.columns.numbers import number
from fedro_flwr.data.columns.reading import Answer, Reading, cell_at, plain

Kind = Literal["number", "date", "category"]

FEW = 12  # A column with at most this many different values may hold categories, as in 1, 2, 3+.
GAPS = {
    *("", "?", ".", "-", "–", "—", "--", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat"),
    *("missing", "unknown", "#n/a", "#null!", "#value!", "#div/0!", "#ref!", "#name?", "#num!"),
}
_GAPS_AMONG_NUMBERS = GAPS | {"none"}
# In an input these words are a harmless category, but in a label they would become a class.
_GAPS_AMONG_LABELS = GAPS | {
    *("unk", "unk.", "n/k", "not known", "not available", "not recorded", "no data", "tbd"),
}
_PADDED = re.compile(r"0\d+(\.\d+)?")
# These spellings mean the same to every rule here. 038 may be a code, and 4e5 may have a unit.
_BARE_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-][0-9]{1,2})?"
_BARE_GAPS = ["", "?", "NA", "N/A", "NaN", "nan", "NULL", "null"]
_RARE = 0.05  # Words that fill no more than this share of the rows are rare.
_LARGEST = 1e100
_SAMPLE = 1000


class Column(NamedTuple):
    kind: Kind
    values: pd.Series  # Floats (dates count days), or a pandas category of texts. A gap is NaN.
    form: str = ""  # The unit of the numbers, or the format of the dates.


def decimal_mark(frame: pd.DataFrame, reading: Reading, usual: str | None = None) -> str:
    """Return the decimal mark that more of the cells agree with, or else the `usual` mark."""
    samples = (c.iloc[:: len(c) // _SAMPLE + 1] for _, c in frame.items() if is_text(c))
    cells = {plain(cell) for each in samples for cell in as_text(each).cat.categories}
    if mark := reading.options.decimal or numbers.likelier_mark(cells):
        return mark
    unusual = {","} if reading.separator in (",", "") else {",", "."}
    unusual = {"point": {","}, "comma": {"."}}.get(usual or "", unusual)
    if doubtful := sorted(c for c in cells if unusual & {*c} and numbers.has_ambiguous_mark(c)):
        reading.ask(
            f"{doubtful[0]} could have decimals or thousands",
            Answer("If a point stands before decimals", "decimal", "point"),
            Answer("If a comma does", "decimal", "comma"),
        )
    return usual or "point"


def read_column(
    cells: pd.Series, reading: Reading, kind: Kind | None = None, form: str = ""
) -> Column:
    """Read cells as numbers, dates or categories. Ask about any that misfit a given `kind`."""
    if kind == "category" or (not kind and isinstance(cells.dtype, pd.CategoricalDtype)):
        return _categories(as_text(cells), reading)
    if types.is_datetime64_any_dtype(cells) and kind != "number":
        return Column("date", days(pd.to_datetime(cells, utc=True)))
    if types.is_timedelta64_dtype(cells):
        return Column("number", cells / A_DAY, "days")
    if not is_text(cells) and kind != "date":
        return Column("number", _without_missing(cells.astype(float), cells, reading))
    if kind != "date" and (bare := bare_numbers(cells, reading.decimal)) is not None:
        values = _without_missing(pd.Series(bare, cells.index, name=cells.name), cells, reading)
        if values.notna().any():
            return Column("number", values, form)
    return _read_text(as_text(cells), reading, kind, form)


def bare_numbers(cells: pd.Series, decimal: str) -> np.ndarray | None:
    """Parse a whole column at once, if it holds only numbers and gaps as programs write them."""
    if decimal == "comma" or not isinstance(cells.dtype, pd.StringDtype):
        return None
    filled = cells.mask(cells.isin(_BARE_GAPS))
    if not filled.str.fullmatch(_BARE_NUMBER, na=True).all():
        return None
    return np.array(pyarrow.array(filled).cast(pyarrow.float64()), float)


def _read_text(text: pd.Series, reading: Reading, kind: Kind | None, form: str) -> Column:
    gaps = _GAPS_AMONG_NUMBERS | reading.missing(text.name)
    tidy = {cell: each for cell in text.cat.categories if (each := plain(cell)) not in gaps}
    cells = [*tidy.values()]
    if not kind and (not cells or _are_codes(cells, str(text.name), reading)):
        return _categories(text, reading)
    unit = form if kind or len(cells) <= FEW else numbers.common_unit(cells[:_SAMPLE])
    values = np.array([number(cell, reading.decimal, unit) for cell in cells], float)
    spelt = np.array([*tidy], object)

    def column(kind: Kind, values: np.ndarray, form: str, odd: Collection[str]) -> Column:
        if len(odd):
            _ask_if_gaps(text, text.isin(odd), f"is no {kind} like the others", reading)
        each = pd.Series(values, spelt).reindex(text.cat.categories).to_numpy()
        found = pd.Series(spread(each, text), text.index, name=text.name)
        return Column(kind, _without_missing(found, text, reading), form)

    words = spelt[np.isnan(values)]
    if kind == "date" or (len(words) and not kind):
        dates = read_dates([*spelt], lambda k: cell_at(text, text == spelt[k]), reading, form)
        if dates or kind:
            values, form = dates or (np.full(len(spelt), np.nan), form)
            return column("date", values, form, spelt[np.isnan(values)])
    strays = [word for word in words if number(tidy[word], "either", unit) is None]
    if not kind and strays and _are_categories(strays, len(cells), text):
        return _categories(text, reading)
    _check_marks(text, tidy, [*{*words} - {*strays}], reading)
    return column("number", values, unit, strays)


def _are_categories(words: list[str], distinct: int, text: pd.Series) -> bool:
    """Tell whether words among numbers are categories, like `3+`, or strays, like `pending`."""
    if 2 * len(words) >= distinct:
        return True
    has_digits = all(any(map(str.isdigit, word)) for word in words)
    return distinct <= FEW and (has_digits or text.isin(words).mean() > _RARE)


def as_text(cells: pd.Series) -> pd.Series:
    """Return a pandas category of texts without spare spaces. 3.0 becomes "3", and a gap ""."""
    if cells.dtype == object and not types.is_string_dtype(cells):
        # A list has no hash, so it cannot be factorised.
        cells = cells.map(_spelling, na_action="ignore")
    codes, distinct = pd.factorize(cells)
    texts = [*map(_spelling, distinct.tolist()), *([""] if (codes < 0).any() else [])]
    return renamed(cells, codes, texts)


def renamed(like: pd.Series, codes: np.ndarray, texts: list[Any]) -> pd.Series:
    """Return the pandas category of `texts[codes]`. Texts may repeat, and None is a gap."""
    new, distinct = pd.factorize(np.array(texts, object))
    values = pd.Categorical.from_codes(new[codes], pd.Index(distinct, object))
    return pd.Series(values, like.index, name=like.name)


def spread(per_text: np.ndarray, text: pd.Series) -> np.ndarray:
    """Turn a value for each distinct text into a value for each cell."""
    return per_text[text.cat.codes.to_numpy()]


def is_text(cells: pd.Series) -> bool:
    return types.is_bool_dtype(cells) or not types.is_numeric_dtype(cells)


def _spelling(cell: object) -> str:
    return " ".join(normalize("NFC", show(cell) if isinstance(cell, float) else str(cell)).split())


def _are_codes(cells: list[str], name: str, reading: Reading) -> bool:
    """Tell whether leading zeros, as in 038, mark codes. One slip or a label's minutes do not."""
    is_label = plain(name) == plain(reading.options.label)
    if reading.lists("keep", name) or (is_label and len(cells) > FEW):
        return False
    padded = sum(cell[0] == "0" and bool(_PADDED.fullmatch(cell)) for cell in cells)
    return padded >= (2 if len(cells) > FEW else 1)


def _categories(text: pd.Series, reading: Reading) -> Column:
    cells, declared = [*map(plain, text.cat.categories)], reading.missing(text.name)
    usual = _GAPS_AMONG_LABELS if plain(text.name) == plain(reading.options.label) else GAPS
    usual = {""} if reading.lists("keep", text.name) else usual - ({"-"} if "+" in cells else set())
    gaps = usual | declared | {f"{each}.0" for each in declared}
    texts = [None if c in gaps else t for c, t in zip(cells, text.cat.categories, strict=True)]
    return Column("category", renamed(text, text.cat.codes.to_numpy(), texts))


def _check_marks(
    text: pd.Series, tidy: dict[str, str], misfits: list[str], reading: Reading
) -> None:
    """Ask about a column with two decimal marks. `misfits` are the numbers with the other mark."""
    answers = [Answer("If both marks stand before decimals", "decimal", "either")]
    if not misfits and not reading.options.decimal:
        misfits = [*filter(None, [numbers.mixed_marks(tidy, reading.decimal)])]
        answers.append(Answer("If that mark stands for thousands", "decimal", reading.decimal))
    if misfits:
        reading.ask(
            f"{cell_at(text, text.isin(misfits))} has another mark than the others", *answers
        )


def _without_missing(values: pd.Series, cells: pd.Series, reading: Reading) -> pd.Series:
    codes = [number(each, "either") for each in reading.missing(cells.name)]
    infinite = [float(each) for each in reading.missing(cells.name) if re.fullmatch("-?inf", each)]
    values = values.mask(values.isin([code for code in (*codes, *infinite) if code is not None]))
    if (huge := values.abs() > _LARGEST).any():
        _ask_if_gaps(cells, huge, "is too large", reading)
    return values.mask(huge)


def _ask_if_gaps(cells: pd.Series, where: Any, problem: str, reading: Reading) -> None:
    name, odd = str(cells.name), [*as_text(cells[where]).cat.categories]
    answers = []
    if not reading.trained and plain(name) != plain(reading.options.label):
        answers.append(Answer("To do without the column", "drop", [name]))
    if not reading.trained and cells.nunique() <= len(cells) / 2:
        answers.append(Answer("If it holds codes", "categories", [name]))
    if not answers or (len(odd) <= 2 * FEW and max(map(len, odd)) < 100):
        answers.insert(0, Answer("To take such cells for gaps", "missing", odd[: 2 * FEW]))
    reading.ask(f"{cell_at(cells, where)} {problem} ({count(np.sum(where), 'cell')})", *answers)
