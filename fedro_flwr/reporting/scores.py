"""Tables of one metric: the paper's Table 3, and rules against attacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from fedro_flwr._util.words import show
from fedro_flwr.reporting import paper
from fedro_flwr.reporting.frame import Keys, by_seed, follows, groups, values, varying
from fedro_flwr.reporting.labels import FHAT, describe, label, symbol
from fedro_flwr.reporting.layout import Grid
from fedro_flwr.reporting.statistics import margin, plus_minus
from fedro_flwr.reporting.table import DIVERGED, PARTIAL, Entry, Table, with_best
from fedro_flwr.settings.metrics import Metric

WORST = "worst case"
ABSENT = Entry("–", fields={"status": "missing"})
LACKING = Entry("n/a", fields={"status": "n/a"})

Column = tuple[Keys, str, list[Entry]]  # A column's heading, name in CSV, and entries.


class Scores:
    """The tables of one metric, and the notes that say how to read them."""

    def __init__(
        self, grid: Grid, metric: Metric, with_paper: bool = False, plus_minus: str = "std"
    ) -> None:
        self._metric, self._with_paper, self._plus_minus = metric, with_paper, plus_minus
        self._number = ".2f" if metric.percent else ".4g"
        cells = grid.cells
        exact = cells.fhat.astype(str) == cells.f.astype(str)
        change = _change(cells, exact, ("f", *grid.rows, *grid.columns, *grid.splits))
        partial = cells.results < cells.tried.map(len).max()
        cells = cells.assign(change=change, partial=partial, bold=exact & change.notna().any())
        self._is_tuned = cells.choice.notna().any()
        self._cells = cells.assign(entry=[*map(self._entry, cells.to_dict("records"))])
        self.tables = [*map(self._table, replace(grid, cells=self._cells).tables)]

    def _table(self, grid: Grid) -> Table:
        entries = grid.pivot("entry").fillna(ABSENT)
        headings = [
            tuple(map(label, grid.columns, each)) or (self._metric.name,) for each in grid.across
        ]
        pairs = (zip(grid.columns, each, strict=True) for each in grid.across)
        names = [" ".join(f"{key}={value}" for key, value in each if value) for each in pairs]
        columns = [(headings[x], names[x] or self._metric.name, [*entries[x]]) for x in entries]
        if self._with_paper and any(paper.accuracy(run.settings) for run in grid.cells.run):
            twins = (_with_paper(grid, *each) for each in zip(grid.across, columns, strict=True))
            columns = [column for pair in twins for column in pair]
        # Without an attack, for example, there is no attack success to show.
        columns = [c for c in columns if any(e is not LACKING for e in c[2])] or columns
        compared = values(grid.cells[~grid.cells.lacks], grid.columns)
        if "attack" in grid.columns and len(compared) > 1 and self._metric.sign:
            worst = [self._worst(line, grid) for _, line in groups(grid.cells, grid.rows)]
            columns.append(((*[""] * (len(columns[0][0]) - 1), WORST), "worst", worst))

        is_calm = all(run.is_calm for run in grid.cells.run)
        title = self._metric.heading[0].upper() + self._metric.heading[1:]
        shown = pd.DataFrame({x: column[2] for x, column in enumerate(columns)})
        # Rules compete with each other for the best value, but attacks do not.
        shown = shown.apply(with_best, axis=int("attack" in grid.rows))
        return Table(
            grid.titled(title),
            tuple("case" if is_calm and key == "attack" else symbol(key) for key in grid.rows),
            grid.down,
            [heading for heading, _, _ in columns],
            shown,
            _sheet(grid, columns),
            [*_followers(grid)],
            names_parts=True,
            plus_minus=self._plus_minus,
        )

    def _entry(self, cell: dict[str, Any]) -> Entry:
        if cell["lacks"]:
            return LACKING
        if not cell["seeds"]:
            statuses = {run.status for run in cell["tried"]}
            status = next(
                (s for s in ("diverged", "failed", "unfinished") if s in statuses), "none"
            )
            return Entry(status, fields={"status": status})
        seeds = by_seed(cell["runs"], self._metric)
        interval = margin(seeds)
        untuned = ", no trials" if self._is_tuned and pd.isna(cell["choice"]) else ""
        details = [
            plus_minus(seeds, self._plus_minus, self._metric.percent),
            _signed(cell["change"], self._number),
            f"[{cell['best_lr']}{untuned}]" if cell["best_lr"] else "",
        ]
        numbers = {"": cell["mean"], "std": cell["std"], "ci": interval, "drop": cell["change"]}
        status = " ".join(state for state in ("diverged", "partial") if cell[state])
        marks = DIVERGED * cell["diverged"] + PARTIAL * cell["partial"]
        return Entry(
            f"{cell['mean']:{self._number}}{marks}",
            " ".join(filter(None, details)),
            cell["bold"],
            {name: round(x, 4) if self._metric.percent else x for name, x in numbers.items()}
            | {"lr": cell["best_lr"], "status": status or None},
            cell["mean"] * self._metric.sign if self._metric.sign else None,
            seeds,
        )

    def _worst(self, line: pd.DataFrame, grid: Grid) -> Entry:
        if (scored := line.dropna(subset="mean")).empty:
            return LACKING if line.lacks.any() else ABSENT
        is_whole = len(scored) + line.lacks.sum() == len(grid.across)
        merits = scored["mean"] * self._metric.sign
        worst = scored.loc[[merits.sort_index().idxmin()]].to_dict("records")[0]
        partial = bool(not is_whole or scored.partial.any())
        entry = self._entry(worst | {"partial": partial})
        where = ", ".join(label(key, worst[key]) for key in grid.columns if worst[key])
        fields = {"": entry.fields[""], "at": where, "status": "partial" if partial else None}
        # A row that lacks a cell does not compete, since that cell may be its worst.
        merit = entry.merit if is_whole else None
        return Entry(entry.text, where, fields=fields, merit=merit, by_seed=entry.by_seed)

    def notes(self) -> Iterator[str]:
        cells = self._cells
        texts = {entry.text for table in self.tables for entry in table.entries.to_numpy().flat}
        if cells.change.notna().any():
            unit = ", in points" if self._metric.percent else ""
            yield f"In parentheses: the change from {FHAT} = f{unit}."
        if cells.best_lr.notna().any():
            yield from self._notes_on_lr()
        if any(DIVERGED in text for text in texts):
            yield f"{DIVERGED} A run diverged, and counts with its last finite model."
        if any(PARTIAL in text for text in texts):
            yield f"{PARTIAL} Rests on fewer runs: some have no value or were not run."
        if ABSENT.text in texts:
            yield f"A dash ({ABSENT}) stands for a cell that was not run."
        if LACKING.text in texts:
            yield f"{LACKING}: these runs do not measure the metric."
        if self._with_paper:
            yield paper.comparison(cells)

    def _notes_on_lr(self) -> Iterator[str]:
        for how in dict.fromkeys(map(str, self._cells.choice.dropna())):
            yield f"In square brackets: each cell's lr, {how}."
        cells = self._cells[self._cells.choice.isna()]
        if len(tried := sorted({run.settings["lr"] for run in cells.tried.explode()})) < 2:
            return
        whose, how = "rule's", " without attack" if cells.calm.any() else " over all its attacks"
        if cells.per_cell.any():
            whose, how = "cell's", ""
        elif cells.calm.nunique() > 1:
            how += ", or over all its attacks if it has no such run"
        yield (
            f"{'With no trials' if self._is_tuned else 'In square brackets'}: each {whose} best lr "
            f"of {', '.join(map(show, tried))}, by its {cells.judge.iloc[0]}{how}. The figures "
            "that it was chosen on are optimistic."
        )


def _change(cells: pd.DataFrame, exact: pd.Series, shown: Keys) -> pd.Series:
    """Each cell's mean minus the mean at f̂ = f, where f̂ is above f or is not a number."""
    fhat, f = (pd.to_numeric(cells[key].astype(str), errors="coerce") for key in ("fhat", "f"))
    place = [cells[key] for key in dict.fromkeys(shown) if key != "fhat"]
    baseline = cells["mean"].where(exact).groupby(place, observed=True).transform("max")
    return (cells["mean"] - baseline).where(~(fhat <= f) & ("fhat" in shown))


def _signed(change: float | None, number: str) -> str:
    return "" if pd.isna(change) else f"({change:+z{number}})".replace("-", "−")


def _with_paper(grid: Grid, place: Keys, ours: Column) -> tuple[Column, Column]:
    """Our column and the paper's column. The paper's has values even where we have no run."""
    heading, name, entries = ours
    theirs = []
    for row in grid.down:
        slot = dict(zip(grid.rows + grid.columns, row + place, strict=True))
        there = grid.cells[(grid.cells[[*slot]] == [*slot.values()]).all(axis=1)]
        known = there if len(there) else grid.cells
        settings = {k: known[k].iloc[0] for k in paper.KEYS if known[k].nunique() == 1} | slot
        if (value := paper.accuracy(settings)) is None:
            theirs.append(Entry(""))
        else:
            change, exact = (
                _signed(paper.change(settings), ".2f"),
                settings["fhat"] == settings["f"],
            )
            theirs.append(Entry(f"{value:.2f}", change, exact, {"": value}, value))
    return ((*heading, "ours"), name, entries), ((*heading, "paper"), f"{name} paper", theirs)


def _sheet(grid: Grid, columns: Sequence[Column]) -> pd.DataFrame:
    keys = [*grid.splits, *grid.rows]
    first = (line.iloc[0] for _, line in groups(grid.cells, grid.rows))
    labels = [[_as_stored(cell, key) for key in keys] for cell in first]
    parts = [pd.DataFrame(labels, columns=keys, dtype=object)]
    for _, name, entries in columns:
        fields = pd.DataFrame([{"": None} | entry.fields for entry in entries])
        fields = fields.loc[:, fields.notna().any() | (fields.columns == "")]
        parts.append(fields.rename(columns=lambda suffix, name=name: f"{name} {suffix}".strip()))
    return pd.concat(parts, axis=1)


def _as_stored(cell: pd.Series, key: str) -> Any:
    """A number stays a number, and a name is as the table shows it."""
    stored = cell.run.settings.get(key, ...)
    return stored if show(stored) == cell[key] else cell[key] or None


def _followers(grid: Grid) -> Iterator[str]:
    """State the settings that vary inside the table, but are on neither axis."""
    axes = grid.rows + grid.columns
    subsets = [keys for size in range(len(axes)) for keys in combinations(axes, size + 1)]
    for key in (key for key in varying(grid.cells) if key not in axes):
        leaders = next(keys for keys in subsets if follows(grid.cells, key, keys))
        cases: dict[str, list[str]] = {}
        for *where, value in values(grid.cells, (*leaders, key)):
            cases.setdefault(value, []).append(describe(dict(zip(leaders, where, strict=True))))
        *others, commonest = sorted(cases, key=lambda value: (not value, len(cases[value])))
        listed = "; ".join(f"{value} where {' or '.join(cases[value])}" for value in others)
        yield f"{symbol(key)} = {listed}" + (f"; otherwise {commonest}." if commonest else ".")
