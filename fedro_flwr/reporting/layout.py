"""Which settings go down a table, which go across, and which call for another table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fedro_flwr.reporting.frame import Keys, follows, groups, values, varying


@dataclass(frozen=True)
class Grid:
    """Cells that `rows` and `columns` tell apart."""

    cells: pd.DataFrame
    rows: Keys
    columns: Keys
    fixed: dict[str, str]  # what sets this grid apart from the others

    @property
    def down(self) -> list[Keys]:
        return values(self.cells, self.rows)

    @property
    def across(self) -> list[Keys]:
        return values(self.cells, self.columns)

    def pivot(self, column: Any) -> pd.DataFrame:
        """One value for each cell, in the order of `down` and `across`, and NaN for no cell."""
        y, x = (
            self.cells.groupby([*keys], observed=True).ngroup() if keys else 0
            for keys in (self.rows, self.columns)
        )
        return self.cells.assign(y=y, x=x, z=column).pivot(index="y", columns="x", values="z")


def arrange(cells: pd.DataFrame, rows: Keys, columns: Keys) -> list[Grid]:
    """As few grids as give every cell a slot of its own."""
    splits = _free(cells, varying(cells), given=rows + columns)
    for key in splits[::-1]:  # a later key may have made an earlier one needless
        rest = tuple(other for other in splits if other != key)
        if follows(cells, key, rows + columns + rest):
            splits = rest
    return [Grid(part, rows, columns, fixed) for fixed, part in groups(cells, splits) if len(part)]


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
    """Those of `keys` that follow neither `given` nor the ones before them."""
    free: Keys = ()
    for key in keys:
        if not follows(cells, key, given + free):
            free += (key,)
    return free


def _with_options(part: str, keys: Keys) -> Keys:
    return (part, *(key for key in keys if key.startswith(f"{part}.")))
