"""Reads a config that Hydra has composed into a request for one run."""

from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fedro_flwr._util.words import listed
from fedro_flwr.compose.experiment import Objects, read_settings
from fedro_flwr.compose.groups import (
    KEYS,
    NAMED_CODE,
    PARTS,
    SAVED_CODE,
    built_in,
    defaults,
    key_of,
)
from fedro_flwr.compose.own_yaml import OwnFiles, original_name
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.settings import Command, ReportOptions, Settings
from fedro_flwr.settings.experiment import HONEST
from fedro_flwr.settings.keys import keys, read


@dataclass(frozen=True)
class Request:
    settings: Settings
    typed: Settings  # The settings before they were checked and their idle keys were reset.
    out: Path
    is_parent: bool  # Whether the run goes into a folder of its own under `out`.
    dry_run: bool
    overwrite: bool
    experiment: str | None
    report: dict[str, Any]
    warnings: list[str]
    tune: tuple[float, ...] = ()  # Hydra turns `tune=a,b` into two requests, with a value each.


def read_request(config: DictConfig, in_sweep: bool, objects: Objects | None = None) -> Request:
    given: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    # A user's own main config may lack the newer keys.
    tree = defaults() | {"client": {"name": HONEST.name}} | given
    saved_code, named_code = tree.pop(SAVED_CODE, {}), tree.pop(NAMED_CODE, [])
    if strangers := tree.keys() - set(KEYS):
        raise unknown("key", min(strangers), KEYS)
    if "experiment" in tree:
        raise UsageError("a config that an experiment includes must begin with # @package _global_")
    for key in (*PARTS, "resources", "report"):
        if not isinstance(tree.get(key), dict):
            if key in PARTS:
                raise UsageError(f"choose {key} as {key}=NAME, or in a list of defaults")
            raise UsageError(f"{key} is a group of keys: set one as {key}.NAME=VALUE")
        if unnamed := [option for option in tree[key] if not isinstance(option, str)]:
            raise UsageError(f"an option of {key} must have a name, not {unnamed[0]!r}")

    command = read(Command, {name: tree[name] for name in keys(Command)})
    if named_code and not command.allow_code:
        raise UsageError(
            f"the stored run names code to import and call: {listed(named_code, longest=200)}. "
            "If you trust it, type those keys yourself, or add allow_code=true"
        )
    hydra = HydraConfig.get()
    words: Any = OmegaConf.to_container(hydra.overrides.task)
    settings, typed, warnings = read_settings(tree, objects or {}, [*map(key_of, words)])
    warnings += [
        f"the code of {name} has changed since the run was saved, so results may differ"
        for name, digest in saved_code.items()
        if settings.code.get(name, digest) != digest
    ]
    if (tune := command.tune or ()) and not in_sweep:
        raise UsageError("tune needs a sweep; add -m, or call lab.sweep")
    if tune and "lr" in settings.idle:
        raise UsageError(f"schedule={settings.schedule} ignores lr, so there is nothing to tune")
    if tune and "lr" in map(key_of, words):
        warnings.append("lr has no effect beside tune")
    chosen = hydra.runtime.choices.get("experiment")
    folders = [Path(each.path) for each in hydra.runtime.config_sources if each.schema == "file"]
    if chosen in built_in("experiment") and (file := OwnFiles(folders).find(chosen)):
        warnings.append(f"experiment={chosen} is built in; for your file, say experiment={file}")

    experiment = chosen and original_name(chosen)
    default = Path("sweeps", experiment or "sweep") if in_sweep else Path("runs")
    out = default if command.out is None else Path(expanduser(command.out))  # noqa: PTH111
    root = settings.execution.data_root
    if (
        root
        and "contents" in settings.data.options
        and out.resolve().is_relative_to(root.resolve())
    ):
        raise UsageError(f"out={out} lies in data.root, where its figures would become a class")
    is_parent, report = in_sweep or command.out is None, _report(tree["report"], settings)
    flags = command.dry_run, command.overwrite
    return Request(settings, typed, out, is_parent, *flags, experiment, report, warnings, tune)


def without_hydra(config: DictConfig) -> DictConfig:
    """A copy of the config without Hydra's own keys, which is what Hydra gives to a job."""
    job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    OmegaConf.copy_cache(config, job)
    return job


def _report(options: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Check the report's options now, so that a mistake shows before the sweep has run."""
    given = {key: value for key, value in options.items() if value is not None}
    read(ReportOptions, given, "report.").check_axes(settings.identity(), any_option=True)
    return given
