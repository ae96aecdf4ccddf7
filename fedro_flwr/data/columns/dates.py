"""Dates and times of day, counted in days. All cells of a column have one format."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import product
from warnings import catch_warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedro_flwr.data.columns.reading import Answer, Reading

A_DAY = np.timedelta64(1, "D")

# Formats that pandas does not guess.
_DAYS = "%m/%d/%y %d/%m/%y %d.%m.%y %d-%m-%y %m-%d-%y %d-%b-%y %d%b%Y %d%b%y %m/%d/%Y".split()  # noqa: SIM905
_TIMES = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"
_UNGUESSED = [*_DAYS, *_TIMES, *map(" ".join, product(_DAYS, _TIMES)), "%b-%y", "%b-%Y"]


def days(times: pd.Series) -> pd.Series:
    return (times - pd.Timestamp(0, tz="UTC").as_unit("s")) / A_DAY


def read_dates(
    cells: list[str], place: Callable[[int], str], reading: Reading, expected: str = ""
) -> tuple[np.ndarray, str] | None:
    """Return the cells in days and their format, or None if most cells are not dates.

    A cell in another format gives NaN. The `expected` format wins if all cells fit it.
    """
    found = {expected: _parsed(cells, expected)} if expected else {}
    if not found or found[expected].isna().any():
        found |= {each: _parsed(cells, each) for each in _formats(cells[:5])}
    most = max((times.count() for times in found.values()), default=0)
    if 2 * most <= len(cells):
        return None
    best = [each for each, times in found.items() if times.count() == most]
    best.sort(key=lambda each: _day_first(each) != bool(reading.options.day_first))
    times = found[best[0]]
    rivals = {*best[1:], *filter(None, [expected])} if reading.options.day_first is None else ()
    for other in rivals:
        if (differs := (found[other] - times).abs() > pd.Timedelta(0)).any():
            reading.ask(
                f"{place(differs.argmax())} has its day first or second",
                Answer("If it is first", "day_first", True),
                Answer("If it is second", "day_first", False),
            )
    if "%y" in best[0]:
        times = _in_their_century(times, place, reading)
    return days(times).to_numpy(float, na_value=np.nan), best[0]


def _formats(first: list[str]) -> list[str]:
    first = [cell for cell in first if len(cell) < 50 and re.search(r"\d\d", cell)]
    with catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(c, dayfirst=day) for c in first for day in (False, True)]
    known = [
        "ISO8601" if guess.startswith("%Y-") else guess
        for guess in guesses
        if guess and "%Y" in guess and not re.match("%Y.%d", guess)
    ]
    formats = dict.fromkeys([*known, *_UNGUESSED]) if first else {}
    return [each for each in formats if _parsed(first, each).notna().any()]


def _parsed(cells: list[str], form: str) -> pd.Series:
    return pd.to_datetime(pd.Series(cells), format=form, errors="coerce", utc=True)


def _day_first(form: str) -> bool:
    return form.startswith("%d")


def _in_their_century(times: pd.Series, place: Callable[[int], str], reading: Reading) -> pd.Series:
    """Move years of two digits to the right century. pandas puts them between 1969 and 2068."""
    if last := reading.options.last_year:
        for centuries in (shifts := (last - times.dt.year) // 100).dropna().unique():
            times = times.mask(shifts == centuries, times + pd.DateOffset(years=100 * centuries))
    elif (later := times.dt.year > (now := datetime.now(UTC).year)).any():
        year = int(times.dt.year[at := later.argmax()])
        reading.ask(
            f"{place(at)} may be in {year - 100} or in {year}",
            Answer("If all dates are past", "last_year", now),
            Answer("If not", "last_year", int(times.dt.year.max())),
        )
    return times
