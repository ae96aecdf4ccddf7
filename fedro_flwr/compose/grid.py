"""A sweep's grid: from swept keys to cells, and from those to checked requests."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache
from itertools import islice, product
from math import prod

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict

from fedro_flwr.compose.arguments import tidy
from fedro_flwr.compose.experiment import Lives
from fedro_flwr.compose.own_yaml import OwnFiles
from fedro_flwr.compose.request import Request, read_request
from fedro_flwr.errors import UsageError

MOST_CELLS = 20_000

Grid = Sequence[Sequence[str]]
Invalid = dict[str, list[str]]
"""The labels of the cells that cannot be run, by the reason."""


def expand(
    loader: ConfigLoader,
    swept: Mapping[str, object],
    typed: Sequence[str],
    cases: Sequence[str] = (),
    beside: Sequence[str] = (),
) -> Grid:
    """Every combination of an experiment's swept keys and the command line's, which win.

    That is done for each of its `cases`, which are lines of keys that go together. Each line of
    `beside` then repeats it all with those keys, which win even over the command line.
    """
    parser, files = OverridesParser.create(config_loader=loader), OwnFiles()
    common = [tidy(f"{key}={values}", files) for key, values in swept.items()]
    cells: dict[frozenset[str], list[str]] = {}
    for lines in product(["", *beside], cases or [""]):
        last, case = ([tidy(word, files) for word in str(line).split()] for line in lines)
        overrides = parser.parse_overrides([*common, *case, *typed, *last])
        axes = {each.key_or_group: _values(each) for each in overrides}.values()
        if len(cells) + prod(map(len, axes)) > MOST_CELLS:
            raise UsageError(f"a sweep can have at most {MOST_CELLS:,} cells; split this one up")
        cells |= {frozenset(cell): list(cell) for cell in product(*axes)}
    return [*cells.values()]


def read_grid(
    grid: Grid, loader: ConfigLoader, master: DictConfig, lives: Lives | None = None
) -> tuple[list[Request], Invalid]:
    compose, requests, invalid = _Composer(loader, master), [], Invalid()
    shared = set(grid[0]).intersection(*grid) if grid else set()
    for overrides in grid:
        try:
            requests.append(read_request(compose(overrides), True, lives))
        except UsageError as error:
            label = " ".join(each.lstrip("+") for each in overrides if each not in shared)
            invalid.setdefault(str(error), []).append(label.replace("'", ""))
    return requests, invalid


def _values(override: Override) -> list[str]:
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [f"{key}={override.get_value_element_as_str()}"]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.key_or_group} can be swept over a list or a range() only")
    return [f"{key}={value}" for value in islice(override.sweep_string_iterator(), MOST_CELLS + 1)]


class _Composer:
    """Hydra takes a tenth of a second for a cell. So it composes each choice of groups once, and
    plain numbers are then set on a copy.
    """

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self._loader, self._master = loader, master
        self._parser = OverridesParser.create(config_loader=loader)
        self._groups = set(loader.list_groups(""))
        self._composed, self._number = cache(self._compose), cache(self._parse_number)
        HydraConfig.instance().set_config(master)  # for ${hydra:...}

    def __call__(self, overrides: Sequence[str]) -> DictConfig:
        numbers = {text: number for text in overrides if (number := self._number(text))}
        config = deepcopy(self._composed(tuple(text for text in overrides if text not in numbers)))
        if not all(key in config.keys() for key, _ in numbers.values()):  # noqa: SIM118
            return self._compose(tuple(overrides))  # Hydra words the error
        for key, value in numbers.values():
            config[key] = value
        return config

    def _compose(self, overrides: tuple[str, ...]) -> DictConfig:
        config = self._loader.load_sweep_config(self._master, list(overrides))
        with open_dict(config):
            del config["hydra"]
        OmegaConf.copy_cache(self._master, config)
        return config

    def _parse_number(self, text: str) -> tuple[str, float] | None:
        """`key=number` for a key at the top of the config, or else None."""
        key = text.partition("=")[0]
        if not key.isidentifier() or key in self._groups:
            return None
        value = self._parser.parse_overrides([text])[0].value()
        return (key, value) if isinstance(value, int | float) else None
