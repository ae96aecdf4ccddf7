"""A table before it takes any format. All text here is raw: each format escapes it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd

from fedro_flwr.reporting.labels import FHAT
from fedro_flwr.reporting.statistics import LEVEL, PLUS_MINUS, differ

DIVERGED, PARTIAL = "†", "*"


@dataclass(frozen=True)
class Entry:
    text: str
    detail: str = ""  # The words after the text, shown with less emphasis.
    bold: bool = False  # Whether the entry is marked as the one at f̂ = f.
    fields: dict[str, Any] = field(default_factory=dict)  # The CSV values, by column suffix.
    merit: float | None = None  # Higher is better. An entry with None does not compete.
    by_seed: pd.Series | None = field(default=None, compare=False)  # The value for each seed.
    best: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()

    @property
    def digits(self) -> int:
        """The number of digits before the decimal point, or 0 if the text is no number."""
        whole = self.text.rstrip(DIVERGED + PARTIAL).partition(".")[0]
        return len(whole) if whole.isdecimal() else 0


@dataclass(frozen=True)
class Table:
    title: str
    stub: tuple[str, ...]  # The headings above the rows' labels.
    labels: list[tuple[str, ...]]
    headings: list[tuple[str, ...]]  # Each column's headings, from the top level down.
    entries: pd.DataFrame
    sheet: pd.DataFrame  # The table for CSV, with every number in a field of its own.
    notes: list[str] = field(default_factory=list)
    standalone: bool = False  # Whether the document's notes do not apply to this table.
    names_parts: bool = False  # Whether words such as "mean" name rules and attacks in this table.
    plus_minus: str = "std"  # The key in PLUS_MINUS of what follows ± in the entries.

    @staticmethod
    def of_text(title: str, text: pd.DataFrame, **more: Any) -> "Table":
        headings: list[tuple[str, ...]] = [(column,) for column in text]
        return Table(title, (), [()] * len(text), headings, text.map(Entry), text, **more)

    @property
    def lines(self) -> list[tuple[tuple[str, ...], list[Entry]]]:
        return list(zip(self.labels, self.entries.to_numpy().tolist(), strict=True))

    @property
    def levels(self) -> list[list[tuple[str, int]]]:
        """For each level of headings, their texts and how many columns each spans."""
        tops = ([path[: k + 1] for path in self.headings] for k in range(len(self.headings[0])))
        return [[(path[-1], len([*same])) for path, same in groupby(level)] for level in tops]

    @property
    def legend(self) -> list[str]:
        """The notes that explain ±, bold and underlined entries in LaTeX."""
        return self._key(self._about_the_best) + [f"Underlined: {FHAT} = f."] * self._marks_fhat

    @property
    def plain_notes(self) -> list[str]:
        """The notes for the formats that have bold as their only emphasis."""
        bold = f"bold marks {FHAT} = f" if self._marks_fhat else self._about_the_best
        return self._key(bold) + self.notes

    def indent(self, entry: Entry, column: int) -> int:
        """The number of blank digits that line up the entry's decimal point with its column's."""
        return self._digits[column] - entry.digits if entry.digits else 0

    def is_strong(self, entry: Entry) -> bool:
        """Whether the entry is bold in the formats that have bold as their only emphasis."""
        return entry.bold if self._marks_fhat else entry.best

    @cached_property
    def _marks_fhat(self) -> bool:
        return any(entry.bold for entry in self.entries.to_numpy().flat)

    @cached_property
    def _digits(self) -> list[int]:
        return [*self.entries.map(lambda entry: entry.digits).max()]

    @cached_property
    def _seeds(self) -> int:
        measured = (entry.by_seed for entry in self.entries.to_numpy().flat)
        return max((each.count() for each in measured if each is not None), default=0)

    @property
    def _about_the_best(self) -> str:
        ranked = sum(entry.merit is not None for entry in self.entries.to_numpy().flat)
        if ranked < 2 or not self.stub:
            return ""
        if self._seeds < 2:
            return "no lead can be told from noise"
        return f"bold marks a lead over every rival by a paired t-test at the {1 - LEVEL:.0%} level"

    def _key(self, bold: str) -> list[str]:
        """One sentence on what the numbers, ± and bold mean."""
        if self._seeds > 1:
            what = f"the mean of {self._seeds} seeds ± {PLUS_MINUS[self.plus_minus]}"
            return [f"Each entry is {what}{bold and ', and '}{bold}."]
        return [f"Each entry is from one seed, and {bold}."] if bold and self._seeds else []

    @property
    def wide(self) -> bool:
        """Whether a page has too little room to set each entry's details beside it."""
        return bool(self.entries.map(lambda entry: len(str(entry)) + 2).max().sum() > 150)


def with_best(entries: pd.Series) -> pd.Series:
    """Mark the best of several entries, if the seeds bear out its lead over each of the others.

    An entry with a diverged run is left out, since a ruined model can score well, as in attack
    success. An entry that lost a seed cannot win, since that seed may have been its worst.
    """
    rivals = [entry for entry in entries if entry.merit is not None and entry.by_seed is not None]
    if len(sound := [entry for entry in rivals if DIVERGED not in entry.text]) < 2:
        return entries
    top = max(sound, key=lambda entry: entry.merit)
    beaten = (e is top or (e.text != top.text and differ(top.by_seed, e.by_seed)) for e in sound)
    leads = 1 < top.by_seed.count() == len(top.by_seed) and all(beaten)
    return entries.map(lambda entry: replace(entry, best=leads and entry is top))
