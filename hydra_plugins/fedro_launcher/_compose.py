"""The configs of a grid's cells, without Hydra's tenth of a second for each."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cache

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict


class Composer:
    """Hydra composes each choice of config groups once; plain numbers are then set on a copy."""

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
