"""Tables of accuracy: the paper's Table 3, and rules against attacks."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from fedro_flwr.reporting import paper
from fedro_flwr.reporting.cells import Cell, group
from fedro_flwr.reporting.document import Column, Entry, Line, Table
from fedro_flwr.reporting.grid import Grid, Values, follows, values, varying
from fedro_flwr.reporting.options import Keys
from fedro_flwr.reporting.words import FHAT, describe, label, show, symbol

DIVERGED, PARTIAL, ABSENT = "†", "*", "–"


class Accuracies:
    """The tables of one report, and the notes that say how to read them."""

    def __init__(self, grids: Sequence[Grid], with_paper: bool = False) -> None:
        self._cells = [cell for grid in grids for cell in grid.cells]
        self._with_paper = with_paper
        self._most_runs = max(len(cell.tried) for cell in self._cells)
        # What tells the cells apart, other than f̂.
        keys = ("f", *grids[0].rows, *grids[0].columns, *grids[0].fixed)
        self._context = tuple(key for key in keys if key != "fhat") if "fhat" in keys else None
        exact = (cell for cell in self._cells if cell.settings["fhat"] == cell.settings["f"])
        self._exact = {cell.at(self._context or ()): cell.mean for cell in exact}
        self._show_drops = any(self._drop(cell) is not None for cell in self._cells)
        self.tables = [self._table(grid) for grid in grids]

    def _table(self, grid: Grid) -> Table:
        slots, across = grid.slots, grid.across
        with_paper = self._with_paper and any(paper.accuracy(c.settings) for c in grid.cells)
        with_worst = "attack" in grid.columns and len(across) > 1
        columns = [_column(grid.columns, column) for column in across]
        if with_paper:
            columns = [each for column in columns for each in _with_paper(column)]
        if with_worst:
            above = ("",) * (len(columns[0].heading) - 1)
            columns.append(Column((*above, "worst case"), "worst"))
        lines = []
        for row in grid.down:
            cells = [slots.get((row, column)) for column in across]
            entries = [self._entry(cell) for cell in cells]
            settings = grid.fixed | dict(zip(grid.rows, row, strict=True))
            if with_paper:
                theirs = (_paper_entry(grid, row, column) for column in across)
                entries = [entry for pair in zip(entries, theirs, strict=True) for entry in pair]
            if with_worst:
                entries.append(self._worst(cells, grid.columns))
            lines.append(Line(tuple(map(show, row)), entries, settings))
        title = "Test accuracy (%)" + (f" at {describe(grid.fixed)}" if grid.fixed else "")
        return Table(title, tuple(map(symbol, grid.rows)), columns, lines, list(_followers(grid)))

    def _entry(self, cell: Cell | None) -> Entry:
        if cell is None:
            return Entry(ABSENT, data={"": None, "status": "missing"})
        if cell.mean is None:
            failed = any(run.status == "failed" for run in cell.tried)
            status = "failed" if failed else "unfinished"
            return Entry(status, data={"": None, "status": status})
        drop, partial = self._drop(cell), self._partial(cell)
        details = [
            "" if cell.spread is None else f"± {cell.spread:.2f}",
            _signed(drop),
            "" if cell.best_lr is None else f"[{show(cell.best_lr)}]",
        ]
        states = ["diverged"] * cell.diverged + ["partial"] * partial
        numbers = {"": cell.mean, "std": cell.spread, "drop": drop}
        return Entry(
            f"{cell.mean:.2f}{DIVERGED * cell.diverged}{PARTIAL * partial}",
            " ".join(filter(None, details)),
            bold=self._show_drops and cell.settings["fhat"] == cell.settings["f"],
            data={key: None if x is None else round(x, 4) for key, x in numbers.items()}
            | {"lr": cell.best_lr, "status": " ".join(states) or None},
        )

    def _worst(self, cells: Sequence[Cell | None], keys: Keys) -> Entry:
        scored = [(cell.mean, cell) for cell in cells if cell and cell.mean is not None]
        if not scored:
            return self._entry(None)
        mean, cell = min(scored, key=lambda pair: pair[0])
        partial = len(scored) < len(cells) or any(self._partial(each) for _, each in scored)
        where = ", ".join(map(label, keys, cell.at(keys)))
        return Entry(
            f"{mean:.2f}{DIVERGED * cell.diverged}{PARTIAL * partial}",
            where,
            data={"": round(mean, 4), "at": where, "status": "partial" if partial else None},
        )

    def _partial(self, cell: Cell) -> bool:
        return sum(run.accuracy is not None for run in cell.tried) < self._most_runs

    def _drop(self, cell: Cell) -> float | None:
        """Against the cell in the same place at f̂ = f, for an f̂ that is above f or is `auto`."""
        fhat, f = cell.at(("fhat", "f"))
        if self._context is None or cell.mean is None or (fhat != "auto" and fhat <= f):
            return None
        exact = self._exact.get(cell.at(self._context))
        return None if exact is None else cell.mean - exact

    def notes(self) -> Iterator[str]:
        texts = [e.text for table in self.tables for line in table.lines for e in line.entries]
        if (seeds := max(len(cell.scores) for cell in self._cells)) > 1:
            yield f"Mean ± sample standard deviation over {seeds} seeds."
        if self._show_drops:
            yield f"In parentheses: the change from {FHAT} = f, in points."
        if self._cells[0].best_lr is not None:
            tried = sorted({run.settings["lr"] for cell in self._cells for run in cell.tried})
            yield (
                f"In square brackets: the best lr of {', '.join(map(show, tried))}. It was chosen "
                "on the test accuracy shown, so that figure is optimistic."
            )
        if any(DIVERGED in text for text in texts):
            yield f"{DIVERGED} A run diverged, and counts with its last finite model's accuracy."
        if any(PARTIAL in text for text in texts):
            yield f"{PARTIAL} Rests on fewer runs: some failed, are unfinished or were not run."
        if ABSENT in texts:
            yield f"A dash ({ABSENT}) stands for a cell that was not run."
        if self._with_paper:
            yield paper.comparison(self._cells)


def _column(keys: Keys, column: Values) -> Column:
    name = " ".join(f"{key}={show(value)}" for key, value in zip(keys, column, strict=True))
    return Column(tuple(map(label, keys, column)) or ("accuracy",), name or "accuracy")


def _with_paper(column: Column) -> tuple[Column, Column]:
    ours = Column((*column.heading, "ours"), column.name)
    return ours, Column((*column.heading, "paper"), f"{column.name} paper")


def _paper_entry(grid: Grid, row: Values, column: Values) -> Entry:
    slot = dict(zip(grid.rows + grid.columns, row + column, strict=True))
    swept = varying(grid.cells)
    shared = {key: value for key, value in grid.cells[0].settings.items() if key not in swept}
    cell = grid.slots.get((row, column))
    settings = cell.settings if cell else shared | slot  # the paper's value needs no run of ours
    if (theirs := paper.accuracy(settings)) is None:
        return Entry("")
    f, fhat = settings["f"], settings["fhat"]
    exact = paper.accuracy(settings | {"fhat": f})
    drop = theirs - exact if exact and fhat > f else None
    return Entry(f"{theirs:.2f}", _signed(drop), bold=fhat == f, data={"": theirs})


def _signed(drop: float | None) -> str:
    return "" if drop is None else f"({drop:+z.2f})".replace("-", "−")


def _followers(grid: Grid) -> Iterator[str]:
    """State the settings that vary inside the table, but are on neither axis."""
    axes = grid.rows + grid.columns
    subsets = [keys for size in range(len(axes)) for keys in combinations(axes, size + 1)]
    for key in varying(grid.cells):
        if key not in axes:
            leaders = next(keys for keys in subsets if follows(grid.cells, key, keys))
            yield _follower(grid.cells, key, leaders)


def _follower(cells: Sequence[Cell], key: str, leaders: Keys) -> str:
    cases: dict[Any, list[Values]] = group(values(cells, (*leaders, key)), lambda both: both[-1])
    *others, commonest = sorted(cases, key=lambda value: len(cases[value]))
    parts = [
        f"{show(value)} where "
        + " or ".join(describe(dict(zip(leaders, both, strict=False))) for both in cases[value])
        for value in others
    ]
    return f"{symbol(key)} = {'; '.join(parts)}; otherwise {show(commonest)}."
