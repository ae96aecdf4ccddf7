"""The ways into Hydra, from the command line and from Python, with errors of one line."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedro_flwr.aggregators import make_rule
from fedro_flwr.compose.arguments import translate
from fedro_flwr.compose.grid import Invalid, expand, read_grid
from fedro_flwr.compose.groups import PACKAGE
from fedro_flwr.compose.keywords import as_words
from fedro_flwr.compose.request import Request, read_request, without_hydra
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Settings

OmegaConf.register_new_resolver("if_equal", lambda a, b, x, y: x if a == b else y, replace=True)
OmegaConf.register_new_resolver(
    "fedro_last", lambda k, rounds: max(1, rounds - k + 1), replace=True
)


def launch(job: Callable[[Request], None]) -> None:
    """Compose the command line. Hydra calls `job`, or for a sweep hands over to our launcher."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors, and does not print them.
    refusals: list[Exception] = []

    def task(config: DictConfig) -> None:
        try:
            job(read_request(config, in_sweep=HydraConfig.get().mode == RunMode.MULTIRUN))
        except (UsageError, OmegaConfBaseException) as error:
            refusals.append(error)  # If Hydra saw the error, it would print a line of its own.

    with _one_line_errors():
        sys.argv[1:] = translate(sys.argv[1:])
        hydra.main(f"pkg://{PACKAGE}", "config", version_base="1.3")(task)()
        if refusals:
            raise refusals[0]


def compose(overrides: Sequence[str] = ()) -> Settings:
    """The settings of a single run with these `key=value`s. An experiment's grid is ignored."""
    return request_of(["hydra.mode=RUN", *overrides], {}).settings


def request_of(words: Sequence[str], keywords: Mapping[str, Any]) -> Request:
    """The single run that these `key=value`s and Python's keywords ask for."""
    more, objects = as_words(keywords, sweep=False)
    with _composed([*words, *more], RunMode.RUN) as (_, config):
        if config.hydra.mode == RunMode.MULTIRUN:
            raise UsageError("this experiment is a sweep, and not a single run")
        return read_request(without_hydra(config), False, objects)


def requests_of(words: Sequence[str], keywords: Mapping[str, Any]) -> tuple[list[Request], Invalid]:
    """The valid and the invalid cells of the sweep that the command would run with -m."""
    more, objects = as_words(keywords, sweep=True)
    with _composed([*words, *more], RunMode.MULTIRUN) as (loader, config):
        return read_grid(expand(loader, config), loader, config, objects)


@contextmanager
def _composed(words: list[str], mode: RunMode) -> Iterator[tuple[ConfigLoader, DictConfig]]:
    """Compose a config. Hydra's global state is restored, since the caller may use Hydra too."""
    before = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with _one_line_errors(), hydra.initialize_config_module(PACKAGE, version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            config = loader.load_configuration("config", translate(words), mode, from_shell=False)
            HydraConfig.instance().set_config(config)
            yield loader, config
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = before


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        if not error.options:
            name = (error.missing_cfg_file or "").rpartition("/")[2]
            raise UsageError(f"cannot find {name}.yaml; is its folder in --config-dir?") from error
        group, _, name = (error.missing_cfg_file or "").partition("/")
        if group == "strategy":
            make_rule(name)  # This raises an error that says what is wrong with the rule's name.
        # The configs that we store for the user's files and objects are no choices to offer.
        known = (each for each in error.options if not re.search(r"\.|^_|^default$", each))
        raise unknown(group, name, known) from error
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        where = f"{mark.name}, line {mark.line + 1}" if mark else "a config"
        opened = f" ({error.context} from line {start.line + 1})" if start and error.context else ""
        raise UsageError(f"{where}: {error.problem}{opened}") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        file = getattr(error, "name", "a config")
        raise UsageError(f"{file} is not text in UTF-8; save it as that") from error
    except (HydraException, OmegaConfBaseException) as error:
        line = (str(error) or str(error.__cause__)).strip().partition("\n")[0]
        hint = "; add -m to sweep" if "Ambiguous value" in line else ""
        raise UsageError(f"cannot read the command line: {line}{hint}") from error
