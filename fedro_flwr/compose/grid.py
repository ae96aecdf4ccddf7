"""A sweep's grid: from swept keys to cells, and from those to checked requests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from math import prod
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from fedro_flwr._util.words import show
from fedro_flwr.compose.arguments import tidy
from fedro_flwr.compose.experiment import Objects
from fedro_flwr.compose.groups import GROUPS, KEYS, PARTS
from fedro_flwr.compose.own_yaml import OwnFiles
from fedro_flwr.compose.request import Request, read_request
from fedro_flwr.errors import Ambiguous, Unknown, UsageError
from fedro_flwr.settings import NO_ATTACK

MOST_CELLS = 20_000


@dataclass(frozen=True, eq=False)
class Value:
    """A key's value, which is set once Hydra has composed the words of a cell."""

    key: str
    value: Any

    def __str__(self) -> str:
        return f"{self.key}={show(self.value)}"


Grid = Sequence[Sequence[str | Value]]
Invalid = dict[str, list[str]]
"""The labels of the cells that cannot be run, by the reason."""


def expand(
    loader: ConfigLoader,
    swept: Mapping[str, object],
    typed: Sequence[str],
    cases: Sequence[str] = (),
    beside: Sequence[str] = (),
    values: Mapping[str, Sequence[Any]] | None = None,
) -> list[list[Any]]:
    """Every combination of an experiment's swept keys and the user's, which win.

    That is done for each of its `cases`, which are lines of keys that go together. Each line of
    `beside` then repeats it all with those keys, which win even over the user's.
    """
    parser, files = OverridesParser.create(config_loader=loader), OwnFiles()
    common = [tidy(f"{key}={values}", files) for key, values in swept.items()]
    given = {key: [Value(key, x) for x in each] for key, each in (values or {}).items()}

    def axes_of(words: Sequence[str]) -> dict[str, Sequence[str | Value]]:
        return {each.key_or_group: _words(each) for each in parser.parse_overrides([*words])}

    cells: dict[frozenset[str | Value], list[Any]] = {}
    for lines in product(["", *beside], cases or [""]):
        last, case = ([tidy(word, files) for word in str(line).split()] for line in lines)
        axes = (axes_of([*common, *case, *typed]) | given | axes_of(last)).values()
        if len(cells) + prod(map(len, axes)) > MOST_CELLS:
            raise UsageError(f"a sweep can have at most {MOST_CELLS:,} cells; split this one up")
        cells |= {frozenset(cell): list(cell) for cell in product(*axes)}
    return [*cells.values()]


def read_grid(
    grid: Grid, loader: ConfigLoader, master: DictConfig, objects: Objects | None = None
) -> tuple[list[Request], Invalid]:
    """Hydra takes a tenth of a second for a cell. So it composes each choice of groups once, and
    plain numbers are then set on a copy.
    """
    parser, requests, invalid = OverridesParser.create(config_loader=loader), [], Invalid()
    HydraConfig.instance().set_config(master)  # for ${hydra:...}

    @cache
    def composed(words: tuple[str, ...]) -> DictConfig:
        config = with_values(loader.load_sweep_config(master, [*words]), ())
        OmegaConf.copy_cache(master, config)
        return config

    @cache
    def as_number(word: str | Value) -> str | Value:
        if isinstance(word, str) and (key := word.partition("=")[0]) in {*KEYS} - {*GROUPS}:
            value = parser.parse_overrides([word])[0].value()
            return Value(key, value) if isinstance(value, int | float) else word
        return word

    def read(cell: Sequence[str | Value]) -> Request | UsageError:
        parts = [*map(as_number, cell)]
        config = deepcopy(composed(tuple(each for each in parts if isinstance(each, str))))
        config = with_values(config, (each for each in parts if isinstance(each, Value)))
        try:
            return read_request(config, True, objects)
        except Ambiguous:
            raise
        except UsageError as error:
            return error

    shared = set(grid[0]).intersection(*grid) if grid else set()
    for cell, found in zip(grid, _with_own_options(grid, read), strict=True):
        if isinstance(found, Request):
            requests.append(found)
        else:
            label = " ".join(str(each).lstrip("+") for each in cell if each not in shared)
            invalid.setdefault(str(found), []).append(label.replace("'", ""))
    return requests, invalid


def _with_own_options(
    grid: Grid, read: Callable[[Sequence[str | Value]], Request | UsageError]
) -> list[Request | UsageError]:
    """Where parts are swept, each runs without the options that only others take.

    An option that no part takes is a slip, and its cells stay invalid.
    """
    found, dropped = list[Request | UsageError](), list[dict[str, UsageError]]()
    taken = set[str]()
    for cell in grid:
        dropped.append({})
        while isinstance(result := read(cell), Unknown) and (key := _option(result.name, cell)):
            dropped[-1][key], cell = result, [word for word in cell if _key(word) != key]
        found.append(result)
        if isinstance(result, Request):
            parts = {group for group in PARTS if getattr(result.settings, group) != NO_ATTACK}
            taken |= {key for key in map(_key, cell) if key.partition(".")[0] in parts}
    slips = ([error for key, error in each.items() if key not in taken] for each in dropped)
    return [errors[0] if errors else each for each, errors in zip(found, slips, strict=True)]


def _option(name: str, cell: Sequence[str | Value]) -> str | None:
    spellings = {name, *(f"{group}.{name}" for group in PARTS)}
    return next((key for key in map(_key, cell) if key in spellings and "." in key), None)


def _key(word: str | Value) -> str:
    return word.key if isinstance(word, Value) else word.lstrip("+").partition("=")[0]


def with_values(config: DictConfig, values: Iterable[Value]) -> DictConfig:
    """A composed config with these values set, and without Hydra's own part."""
    with open_dict(config):
        config.pop("hydra", None)
    for each in values:
        OmegaConf.update(config, each.key, each.value, force_add=True)
    return config


def _words(override: Override) -> list[str]:
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [f"{key}={override.get_value_element_as_str()}"]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.key_or_group} can be swept over a list or a range() only")
    return [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MOST_CELLS + 1)]
