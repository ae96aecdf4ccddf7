"""Hydra as this command wants it: forgiving of spelling, and with errors of one line."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from tempfile import TemporaryDirectory

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedro_flwr.aggregators import make_rule
from fedro_flwr.compose.tree import GROUPS, KEYS, from_tree
from fedro_flwr.errors import UsageError, normalise, unknown
from fedro_flwr.settings import Settings

_PACKAGE = "fedro_flwr.conf"


@cache
def _scratch() -> TemporaryDirectory[str]:
    """For the files that Hydra writes before anything is validated or locked."""
    return TemporaryDirectory(prefix="fedro-hydra-")


OmegaConf.register_new_resolver("fedro_scratch", lambda: _scratch().name, replace=True)
OmegaConf.register_new_resolver("if_equal", lambda a, b, x, y: x if a == b else y, replace=True)


def launch(job: Callable[[DictConfig], None]) -> None:
    """Compose the command line. Hydra calls `job`, or for a sweep hands over to the launcher."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints nothing itself
    own_configs = any(
        re.match(r"-cd|-cp|--config-(dir|path)|\+*hydra\.searchpath", a) for a in sys.argv
    )
    sys.argv[1:] = [_tidy(word, own_configs) for word in sys.argv[1:]]
    refusals: list[UsageError] = []

    def task(cfg: DictConfig) -> None:
        try:
            with _one_line_errors():
                job(cfg)
        except UsageError as error:  # kept from Hydra, which would add a line of its own
            refusals.append(error)

    with _one_line_errors():
        hydra.main(f"pkg://{_PACKAGE}", "config", version_base="1.3")(task)()
    if refusals:
        raise refusals[0]


def compose(overrides: Sequence[str] = ()) -> Settings:
    """The settings of a single run with this command line."""
    with _one_line_errors(), hydra.initialize_config_module(_PACKAGE, version_base="1.3"):
        return from_tree(
            hydra.compose("config", [_tidy(w) for w in overrides]), sweep=False
        ).settings


def _tidy(word: str, own_configs: bool = False) -> str:
    """Put one `key=value` into the form that Hydra needs."""
    if not (match := re.fullmatch(r"([A-Za-z_][\w-]*)(\.[\w.-]+)?=(.*)", word, re.DOTALL)):
        return word
    head, option, value = normalise(match[1]), (match[2] or "").replace("-", "_"), match[3]
    if head == "hydra":
        return word
    if head not in KEYS:
        raise unknown("key", match[1], KEYS)
    if head + option in ("out", "data.root") and not re.search(r"""^null$|['"]|\$\{""", value):
        value = "'" + value.rstrip("\\") + "'"  # a path may hold spaces, commas and brackets
    if option:  # checked later against what the part takes, so it needs no "+"
        return f"++{head}{option}={value}"
    if head in GROUPS and re.fullmatch(r"[\w, -]+", value) and value != "null":
        names = (_choice(head, name, own_configs) for name in value.split(","))
        value = ",".join(f"'{name}'" for name in names)  # or Hydra takes nan for a number
    return f"{head}={value}"


def _choice(group: str, name: str, own_configs: bool) -> str:
    known = [
        f.name[:-5] for f in files(_PACKAGE).joinpath(group).iterdir() if f.name.endswith(".yaml")
    ]
    if normalise(name) in known:
        return normalise(name)
    try:
        if group != "strategy":
            raise unknown(group, name, known)
        name = make_rule(name).name  # any chain of steps is a strategy, without a file of its own
        ConfigStore.instance().store(name, {"name": name}, group=group)
    except UsageError:
        if not own_configs:
            raise
    return name


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        raise unknown(group or "config", name, error.options or []) from error
    except (HydraException, OmegaConfBaseException) as error:
        lines = (str(error) or str(error.__cause__)).strip().splitlines()
        hint = "; add -m to sweep" if "Ambiguous value" in lines[0] else ""
        raise UsageError(f"cannot read the command line: {lines[0]}{hint}") from error
