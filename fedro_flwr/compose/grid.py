"""A sweep's grid: from swept keys to cells, and from those to checked requests."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from itertools import filterfalse, islice, product
from math import prod
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from fedro_flwr.compose.arguments import tidy
from fedro_flwr.compose.experiment import Objects
from fedro_flwr.compose.groups import GROUPS, KEYS, PARTS, key_of
from fedro_flwr.compose.own_yaml import OwnFiles
from fedro_flwr.compose.request import Request, read_request, without_hydra
from fedro_flwr.errors import Ambiguous, Unknown, UsageError
from fedro_flwr.settings import NO_ATTACK

MOST_CELLS = 20_000

Grid = Sequence[Sequence[str]]
"""The overrides of each cell."""
Invalid = dict[str, list[str]]
"""The labels of the cells that cannot be run, by the reason."""


def expand(loader: ConfigLoader, master: DictConfig) -> Grid:
    """Every combination of the values in `hydra.sweeper.params` and on the command line.

    The grid runs once for each line of `cases`, and the command line overrides those lines. Each
    line of `beside` repeats the whole grid, and overrides even the command line.
    """
    parser, files = OverridesParser.create(config_loader=loader), OwnFiles()
    params, cases, beside = map(master.hydra.sweeper.get, ("params", "cases", "beside"))
    common = [tidy(f"{key}={values}", files) for key, values in (params or {}).items()]
    # An interpolation on the command line stays unresolved, since it may differ between cells.
    typed: Any = OmegaConf.to_container(master.hydra.overrides.task)

    cells: dict[frozenset[str], Sequence[str]] = {}
    for lines in product(["", *(beside or [])], cases or [""]):
        baseline, case = ([tidy(word, files) for word in str(line).split()] for line in lines)
        overrides = parser.parse_overrides([*common, *case, *typed, *baseline])
        axes = {each.key_or_group: _words(each) for each in overrides}.values()
        if len(cells) + prod(map(len, axes)) > MOST_CELLS:
            raise UsageError(f"a sweep can have at most {MOST_CELLS:,} cells; split this one up")
        cells |= {frozenset(cell): cell for cell in product(*axes)}
    return [*cells.values()]


def read_grid(
    grid: Grid, loader: ConfigLoader, master: DictConfig, objects: Objects | None = None
) -> tuple[list[Request], Invalid]:
    """The requests of the valid cells, and the labels of the others.

    Hydra takes a tenth of a second to compose a cell. So it composes each choice of groups only
    once, and the cell's other keys are set on a copy.
    """
    parser, requests, invalid = OverridesParser.create(config_loader=loader), [], Invalid()
    parse = cache(parser.parse_override)
    HydraConfig.instance().set_config(master)

    @cache
    def composed(*words: str) -> DictConfig:
        return without_hydra(loader.load_sweep_config(master, [*words]))

    def read(cell: Sequence[str]) -> Request | UsageError:
        config = deepcopy(composed(*filterfalse(_sets_a_value, cell)))
        for word in filter(_sets_a_value, cell):
            OmegaConf.update(config, key_of(word), parse(word).value(), force_add=True)
        try:
            return read_request(config, True, objects)
        except Ambiguous:
            raise
        except UsageError as error:
            return error

    shared = set(grid[0]).intersection(*grid) if grid else set()
    for cell, found in zip(grid, _read_without_foreign_options(grid, read), strict=True):
        if isinstance(found, Request):
            requests.append(found)
        else:
            label = " ".join(each.lstrip("+") for each in cell if each not in shared)
            invalid.setdefault(str(found), []).append(label.replace("'", ""))
    return requests, invalid


def _sets_a_value(word: str) -> bool:
    """Whether an override sets one of our keys or options, and does not choose a config."""
    return (key := key_of(word)) not in GROUPS and key.partition(".")[0] in KEYS


def _read_without_foreign_options(
    grid: Grid, read: Callable[[Sequence[str]], Request | UsageError]
) -> list[Request | UsageError]:
    """Read each cell, without the options that only the parts of other cells take.

    An option that no part takes is a mistake, and its cells stay invalid.
    """
    found, dropped = list[Request | UsageError](), list[dict[str, UsageError]]()
    taken = set[str]()
    for cell in grid:
        dropped.append({})
        while isinstance(result := read(cell), Unknown) and (key := _option(result.name, cell)):
            dropped[-1][key], cell = result, [word for word in cell if key_of(word) != key]
        found.append(result)
        if isinstance(result, Request):
            parts = {group for group in PARTS if getattr(result.settings, group) != NO_ATTACK}
            taken |= {key for key in map(key_of, cell) if key.partition(".")[0] in parts}
    mistakes = ([error for key, error in each.items() if key not in taken] for each in dropped)
    return [errors[0] if errors else each for each, errors in zip(found, mistakes, strict=True)]


def _option(name: str, cell: Sequence[str]) -> str | None:
    """The key with which the cell sets the option `name`, such as `attack.z` for `z`."""
    spellings = {name, *(f"{group}.{name}" for group in PARTS)}
    return next((key for key in map(key_of, cell) if key in spellings and "." in key), None)


def _words(override: Override) -> list[str]:
    """One `key=value` for each value that the override sweeps."""
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [f"{key}={override.get_value_element_as_str()}"]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.key_or_group} can be swept over a list or a range() only")
    return [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MOST_CELLS + 1)]
