"""A table before it takes any format. All text here is raw: each format escapes it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd

from fedro_flwr.reporting.labels import FHAT
from fedro_flwr.reporting.statistics import LEVEL, differ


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
        """The notes that explain bold and underlined entries in LaTeX."""
        return self._about_the_best + ([f"Underlined: {FHAT} = f."] if self._marks_fhat else [])

    @property
    def plain_notes(self) -> list[str]:
        """The notes for the formats that have bold as their only emphasis."""
        return self.notes if self._marks_fhat else self._about_the_best + self.notes

    def is_strong(self, entry: Entry) -> bool:
        """Whether the entry is bold in the formats that have bold as their only emphasis."""
        return entry.bold if self._marks_fhat else entry.best

    @cached_property
    def _marks_fhat(self) -> bool:
        return any(entry.bold for entry in self.entries.to_numpy().flat)

    @property
    def _about_the_best(self) -> list[str]:
        best = [entry for entry in self.entries.to_numpy().flat if entry.best]
        if any(entry.by_seed is not None and entry.by_seed.count() > 1 for entry in best):
            return [
                "In bold: the best value, and those that a paired t-test over the seeds cannot "
                f"tell from it at the {1 - LEVEL:.0%} level."
            ]
        return ["The best value is in bold."] if best else []

    @property
    def wide(self) -> bool:
        """Whether a page has too little room to set each entry's details beside it."""
        return bool(self.entries.map(lambda entry: len(str(entry)) + 2).max().sum() > 150)


def with_best(entries: pd.Series) -> pd.Series:
    """Mark the best of several entries, and all that the seeds cannot tell from it."""
    rivals = [entry for entry in entries if entry.merit is not None]
    if len({entry.text for entry in rivals}) < 2:
        return entries
    top = max(rivals, key=lambda entry: entry.merit)

    def as_good(entry: Entry) -> bool:
        known = entry.by_seed is not None and top.by_seed is not None
        return entry.text == top.text or (known and differ(entry.by_seed, top.by_seed) is False)

    return entries.map(lambda e: replace(e, best=e.merit is not None and as_good(e)))
