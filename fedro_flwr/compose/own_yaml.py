"""A user's YAML of keys, or a run's config.yaml, as a config that Hydra applies.

Hydra wants a header and a list of defaults in such a file, and without them would file its keys
where nobody looks. So the file is read here, and Hydra gets a stand-in that has both.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from fedro_flwr.compose.groups import GROUPS, KEYS, built_in, choice
from fedro_flwr.errors import UsageError, normalise, unknown
from fedro_flwr.settings.part import TARGET
from fedro_flwr.store.files import read_config
from fedro_flwr.store.layout import CONFIG

MOST_BYTES = 2**20

_STAND_IN = re.compile(r"\.own[0-9a-f]+$")


@dataclass(frozen=True)
class OwnFiles:
    folders: Sequence[Path] = ()  # to look in, before the current one
    typed: Collection[str] = ()  # the keys on the command line, which win
    lenient: bool = True

    def experiment(self, name: str) -> str | None:
        """The stand-in for `experiment=name`, if that is a file of the user's."""
        if normalise(name) in built_in("experiment"):
            return None
        places = [place for f in (*self.folders, Path()) for place in (f / "experiment", f)]
        if (file := _find(name, places)) is None:
            return None
        content = _read(file)
        if isinstance(base := content.pop("experiment", None), str):
            content["defaults"] = [choice("experiment", base, True), *content.get("defaults", [])]
        return self._store(file, content, "experiment")

    def main_config(self, name: str | None) -> str | None:
        """The stand-in for `--config-name name`, unless that is ours or a whole config."""
        if name in (None, "config"):  # a config.yaml that merely lies around is not meant
            file = _find(CONFIG, self.folders)
            file = file if file and (name or _is_saved_run(file)) else None
        else:
            file = _find(name, [*self.folders, Path()])
        if file is None:
            return None
        content = _read(file)
        defaults = [
            each for each in content.get("defaults", []) if each not in ("config", "_self_")
        ]
        if any(isinstance(each, Mapping) and each.keys() & GROUPS for each in defaults):
            return None
        return self._store(file, content | {"defaults": ["config", *defaults]}, None)

    def _store(self, file: Path, content: dict[str, Any], group: str | None) -> str:
        defaults = content.pop("defaults", [])
        overrides = [each for each in defaults if re.match(r"\{'override ", str(each))]
        for key in GROUPS:
            overrides += self._take_choice(key, content)
        included = [each for each in defaults if each not in overrides]
        included += ["_self_"] * ("_self_" not in included)
        node = OmegaConf.create({"defaults": [*included, *overrides]})
        for key, value in content.items():
            if key.partition(".")[0] not in (*KEYS, "hydra"):
                raise UsageError(f"{file}: {unknown('key', key, KEYS)}")
            OmegaConf.update(node, key, value)
        stem = file.resolve().parent.name if file.name == CONFIG else file.stem
        name = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', stem)}.own{crc32(bytes(file.resolve())):x}"
        ConfigStore.instance().store(name, node, group=group, package="_global_")
        return name

    def _take_choice(self, group: str, content: dict[str, Any]) -> list[dict[str, str]]:
        """Turn `attack: alie` or `attack: {name: alie}` into what Hydra calls an override."""
        value = content.get(group)
        if isinstance(value, dict):
            name = value.get(TARGET) or value.pop("name", None)
        else:
            name = content.pop(group, None) or content.get(f"{group}.{TARGET}")
        if name is not None and group in self.typed:  # the options were meant for another choice
            for key in [key for key in content if key.partition(".")[0] == group]:
                del content[key]
        elif name is not None:
            own = self.experiment(str(name)) if group == "experiment" else None
            return [{f"override /{group}": own or choice(group, str(name), self.lenient)}]
        return []


def original_name(name: str) -> str:
    return _STAND_IN.sub("", name)


def yaml_error(error: yaml.YAMLError, file: object = None) -> UsageError:
    """The file, the line and the cause."""
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
        return UsageError(f"{file or 'a config'} is not text in UTF-8; save it as that")
    start = error.context_mark
    opened = f" ({error.context} from line {start.line + 1})" if start and error.context else ""
    return UsageError(f"{file or mark.name}, line {mark.line + 1}: {error.problem}{opened}")


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    endings = [""] if name.lower().endswith((".yaml", ".yml")) else [".yaml", ".yml", f"/{CONFIG}"]
    files = (folder / Path(name + end).expanduser() for folder in folders for end in endings)
    return next((file for file in files if file.is_file()), None)


def _is_saved_run(file: Path) -> bool:
    return file.stat().st_size < MOST_BYTES and file.read_bytes().startswith(b"format: ")


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is larger than a config can be: {MOST_BYTES:,} bytes")
        with file.open("rb") as stream:
            content: Any = OmegaConf.to_container(OmegaConf.load(stream))
    except yaml.YAMLError as error:
        raise yaml_error(error, file) from error
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror or error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("defaults", []), list):
        raise UsageError(f"{file} must hold keys and their values, such as `fhat: 5`")
    if "format" in content:
        return _replay(read_config(file))
    return {_spelling(str(key)): value for key, value in content.items()}


def _spelling(key: str) -> str:
    head, dot, option = key.partition(".")
    return normalise(head) + dot + option.replace("-", "_")


def _replay(saved: dict[str, Any]) -> dict[str, Any]:
    """A saved run's keys, less those that belong to the machine that it ran on."""
    execution = saved["execution"] or {}
    root = {"data.root": execution["data_root"]} if execution.get("data_root") else {}
    return (
        saved["settings"]
        | root
        | {k: execution[k] for k in ("stack", "eval_every") if k in execution}
    )
