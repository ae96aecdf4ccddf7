"""Which settings go down a table, which go across, and which call for another table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import pandas as pd

from fedro_flwr.reporting.frame import Keys, follows, groups, values, varying
from fedro_flwr.reporting.labels import describe
from fedro_flwr.store.reading import Run


@dataclass(frozen=True)
class Grid:
    """Cells, and the settings that tell them apart."""

    cells: pd.DataFrame
    rows: Keys
    columns: Keys
    splits: Keys  # Each combination of these settings has a table of its own.

    @property
    def tables(self) -> list["Grid"]:
        return [replace(self, cells=cells) for _, cells in groups(self.cells, self.splits)]

    @property
    def fixed(self) -> dict[str, str]:
        """For one of the `tables`, the settings that set it apart from the others."""
        return {key: self.cells[key].iloc[0] for key in self.splits}

    def titled(self, title: str) -> str:
        return f"{title} at {describe(self.fixed)}" if self.splits else title

    def having(self, wanted: Callable[[Run], bool]) -> "Grid":
        """Only the cells with at least one wanted run."""
        return replace(self, cells=self.cells.loc[[any(map(wanted, x)) for x in self.cells.runs]])

    def by_column(self) -> list[tuple[dict[str, str], pd.DataFrame]]:
        """The settings and the cells of each column of each table."""
        return [*groups(self.cells, self.splits + self.columns)]

    @property
    def down(self) -> list[Keys]:
        return values(self.cells, self.rows)

    @property
    def across(self) -> list[Keys]:
        return values(self.cells, self.columns)

    def pivot(self, column: str) -> pd.DataFrame:
        """One value for each cell, in the order of `down` and `across`, and NaN for no cell."""
        y, x = (
            self.cells.groupby([*keys], observed=True).ngroup() if keys else 0
            for keys in (self.rows, self.columns)
        )
        return self.cells.assign(y=y, x=x).pivot(index="y", columns="x", values=column)


def arrange(cells: pd.DataFrame, rows: Keys, columns: Keys) -> Grid:
    """Use as few tables as give every cell a slot of its own."""
    splits = _free(cells, varying(cells), given=rows + columns)
    # A later key may have made an earlier key needless.
    for key in splits[::-1]:
        rest = tuple(other for other in splits if other != key)
        if follows(cells, key, rows + columns + rest):
            splits = rest
    return Grid(cells, rows, columns, splits)


def choose_axes(cells: pd.DataFrame, rows: Keys | None, columns: Keys | None) -> tuple[Keys, Keys]:
    """Fill in the axes that were not given."""
    down, across = _usual_axes(cells)
    if rows is not None:
        return rows, _free(cells, across + down, given=rows) if columns is None else columns
    if columns is not None:
        return _free(cells, down + across, given=columns), columns
    return down, across


def _usual_axes(cells: pd.DataFrame) -> tuple[Keys, Keys]:
    """Rules against attacks if those were swept, or else the paper's f̂ against f and α."""
    swept, attacks = varying(cells), len(set(cells.attack) - {"none"})
    if attacks > 1 or ("strategy" in swept and follows(cells, "fhat", ("strategy", "f"))):
        across = _free(cells, _with_options("attack", swept))
        across = _free(cells, ["f"], given=across) + across
        down = _free(cells, [*_with_options("strategy", swept), "pre", "fhat"], given=across)
    else:
        down = _free(cells, ["fhat"])
        across = _free(cells, ["f", "alpha"], given=down)
    down = down or _free(cells, swept, given=across)[:1]
    if not down:
        down, across = (("strategy",), across) if attacks > 1 else (across[:1], across[1:])
    return down, across or _free(cells, swept, given=down)[:1]


def _free(cells: pd.DataFrame, keys: Iterable[str], given: Keys = ()) -> Keys:
    """The keys whose values are not determined by the `given` keys and by earlier keys."""
    free: Keys = ()
    for key in keys:
        if not follows(cells, key, given + free):
            free += (key,)
    return free


def _with_options(part: str, keys: Keys) -> Keys:
    return (part, *(key for key in keys if key.startswith(f"{part}.")))
