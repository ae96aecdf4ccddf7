"""Hydra as this command wants it: forgiving of spelling, and with errors of one line."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedro_flwr.compose.arguments import translate
from fedro_flwr.compose.groups import PACKAGE
from fedro_flwr.compose.own_yaml import yaml_error
from fedro_flwr.compose.request import Request, read_request
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Settings


@cache
def _scratch() -> TemporaryDirectory[str]:
    """For the folders that Hydra's own launchers make before anything is checked or locked."""
    return TemporaryDirectory(prefix="fedro-hydra-")


OmegaConf.register_new_resolver("fedro_scratch", lambda: _scratch().name, replace=True)
OmegaConf.register_new_resolver("if_equal", lambda a, b, x, y: x if a == b else y, replace=True)
OmegaConf.register_new_resolver(
    "fedro_last", lambda k, rounds: max(1, rounds - k + 1), replace=True
)


def launch(job: Callable[[Request], None]) -> None:
    """Compose the command line. Hydra calls `job`, or for a sweep hands over to our launcher."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints nothing itself
    refusals: list[Exception] = []

    def task(config: DictConfig) -> None:
        try:
            job(read_request(config, in_sweep=HydraConfig.get().mode == RunMode.MULTIRUN))
        except (UsageError, OmegaConfBaseException) as error:
            refusals.append(error)  # kept from Hydra, which would add a line of its own

    with _one_line_errors():
        sys.argv[1:] = translate(sys.argv[1:])
        hydra.main(f"pkg://{PACKAGE}", "config", version_base="1.3")(task)()
        if refusals:
            raise refusals[0]


def compose(overrides: Sequence[str] = ()) -> Settings:
    """The settings of a single run with these `key=value`s."""
    with _one_line_errors(), hydra.initialize_config_module(PACKAGE, version_base="1.3"):
        return read_request(hydra.compose("config", translate(overrides)), in_sweep=False).settings


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise UsageError(f"cannot find {name}.yaml; is its folder in --config-dir?") from error
        raise unknown(group or "config", name, error.options) from error
    except yaml.YAMLError as error:
        raise yaml_error(error) from error
    except UnicodeDecodeError as error:
        raise UsageError(f"a config is not text in UTF-8 ({error}); save it as that") from error
    except (HydraException, OmegaConfBaseException) as error:
        line = (str(error) or str(error.__cause__)).strip().partition("\n")[0]
        hint = "; add -m to sweep" if "Ambiguous value" in line else ""
        raise UsageError(f"cannot read the command line: {line}{hint}") from error
