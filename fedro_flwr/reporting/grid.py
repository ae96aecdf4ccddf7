"""Which settings go down a table, which go across, and which call for another table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fedro_flwr.reporting.cells import Cell, group
from fedro_flwr.reporting.options import Keys
from fedro_flwr.reporting.words import rank

Values = tuple[Any, ...]

# Of two keys that move together, the one that is likelier to have been swept comes first.
_LEADERS = ("data", "model", "strategy", "fhat", "f", "attack", "alpha", "n")


@dataclass(frozen=True)
class Grid:
    """Cells that `rows` and `columns` tell apart."""

    cells: list[Cell]
    rows: Keys
    columns: Keys
    fixed: dict[str, Any]  # what sets this grid apart from the others

    @property
    def down(self) -> list[Values]:
        return values(self.cells, self.rows)

    @property
    def across(self) -> list[Values]:
        return values(self.cells, self.columns)

    @property
    def slots(self) -> dict[tuple[Values, Values], Cell]:
        return {(cell.at(self.rows), cell.at(self.columns)): cell for cell in self.cells}


def arrange(cells: Sequence[Cell], rows: Keys, columns: Keys) -> list[Grid]:
    """As few grids as give every cell a slot of its own."""
    splits = _free(cells, varying(cells), given=rows + columns)
    for key in splits[::-1]:  # a later key may have made an earlier one needless
        rest = tuple(other for other in splits if other != key)
        if follows(cells, key, rows + columns + rest):
            splits = rest
    parts = group(cells, lambda cell: cell.at(splits))
    return [
        Grid(parts[part], rows, columns, dict(zip(splits, part, strict=True)))
        for part in sorted(parts, key=rank)
    ]


def choose_axes(
    cells: Sequence[Cell], rows: Keys | None = None, columns: Keys | None = None
) -> tuple[Keys, Keys]:
    """Fill in the axes that were not given."""
    if rows is not None and columns is not None:
        return rows, columns
    down, across = _usual_axes(cells)
    if rows is not None:
        return rows, _free(cells, across + down, given=rows)
    if columns is not None:
        return _free(cells, down + across, given=columns), columns
    return down, across


def _usual_axes(cells: Sequence[Cell]) -> tuple[Keys, Keys]:
    """Rules against attacks if those were swept, or else the paper's f̂ against f and α."""
    swept = varying(cells)
    attacks = {cell.settings["attack"] for cell in cells} - {"none"}
    if len(attacks) > 1 or ("strategy" in swept and follows(cells, "fhat", ("strategy", "f"))):
        across = _free(cells, _family("attack", swept))
        across = _free(cells, ["f"], given=across) + across
        down = _free(cells, [*_family("strategy", swept), "pre", "fhat"], given=across)
    else:
        down = _free(cells, ["fhat"])
        across = _free(cells, ["f", "alpha"], given=down)
    down = down or _free(cells, swept, given=across)[:1]
    if not down:
        down, across = (("strategy",), across) if len(attacks) > 1 else (across[:1], across[1:])
    return down, across or _free(cells, swept, given=down)[:1]


def varying(cells: Sequence[Cell]) -> Keys:
    keys = dict.fromkeys([*_LEADERS, *cells[0].settings])
    return tuple(key for key in keys if not follows(cells, key, ()))


def follows(cells: Sequence[Cell], key: str, leaders: Keys) -> bool:
    """Whether cells that agree on `leaders` always agree on `key`."""
    return len({c.at((key, *leaders)) for c in cells}) == len({c.at(leaders) for c in cells})


def values(cells: Iterable[Cell], keys: Keys) -> list[Values]:
    return sorted({cell.at(keys) for cell in cells}, key=rank)


def _free(cells: Sequence[Cell], keys: Iterable[str], given: Keys = ()) -> Keys:
    """Those of `keys` that follow neither `given` nor the ones before them."""
    free: Keys = ()
    for key in keys:
        if not follows(cells, key, given + free):
            free += (key,)
    return free


def _family(part: str, keys: Keys) -> Keys:
    return (part, *(key for key in keys if key.startswith(f"{part}.")))
