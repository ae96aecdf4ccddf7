"""A user's YAML of keys, or a run's config.yaml, as a config that Hydra applies.

Hydra wants a header and a list of defaults in such a file, and without them would file its keys
where nobody looks. So the file is read here, and Hydra gets a stand-in that has both.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zlib import crc32

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from fedro_flwr.compose.groups import (
    GROUPS,
    KEYS,
    NAMED_CODE,
    ONLY_FOR,
    SAVED_CODE,
    built_in,
    choice,
    spelling,
)
from fedro_flwr.compose.replay import is_saved_run, replay
from fedro_flwr.errors import UsageError, normalise, unknown
from fedro_flwr.settings.part import TARGET
from fedro_flwr.store.layout import CONFIG

MOST_BYTES = 2**20

_STAND_IN = re.compile(r"\.own[0-9a-f]+$")
_HEADER = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*@package[ \t]+_global_", re.MULTILINE)


@dataclass(frozen=True)
class OwnFiles:
    folders: Sequence[Path] = ()  # The folders to search before the current folder.
    typed: Collection[str] = ()  # The keys on the command line, which override a file's.
    above: Sequence[Path] = ()  # The files that build on the file that is being read.

    def experiment(self, name: str) -> str | None:
        """The stand-in for `experiment=name`, if that is a file of the user's."""
        if normalise(name) in built_in("experiment") or not (file := self.find(name)):
            return None
        if any(map(file.samefile, self.above)):
            raise UsageError(f"{self.above[-1]}: experiment: {name} would build on itself")
        is_folder = file.name == CONFIG and Path(name).name not in (CONFIG, file.stem)
        return self._store(file, _read(file, self.typed, stored=is_folder), "experiment")

    def find(self, name: str) -> Path | None:
        places = [place for f in (*self.folders, Path()) for place in (f / "experiment", f)]
        return _find(name, [*(each.parent for each in self.above[-1:]), *places])

    def main_config(self, name: str | None) -> str | None:
        """The stand-in for `--config-name name`, unless Hydra can read that config as it is."""
        if name in (None, "config"):  # A config.yaml counts only if it is named or is a run's.
            file = _find(CONFIG, self.folders)
            file = file if file and (name or is_saved_run(file)) else None
        else:
            file = _find(name, [*self.folders, Path()])
        if file is None:
            return None
        content = _read(file, self.typed)
        defaults = [
            each for each in content.get("defaults", []) if each not in ("config", "_self_")
        ]
        if any(isinstance(each, Mapping) and each.keys() & GROUPS for each in defaults):
            return None
        native = "config" in content.get("defaults", [])
        return self._store(file, content | {"defaults": ["config", *defaults]}, None, native)

    def _store(
        self, file: Path, content: dict[str, Any], group: str | None, native: bool = False
    ) -> str:
        """Store the stand-in for a file, and return the stand-in's name.

        A `native` file is written for Hydra, so a part's `name` in it is only a value.
        """
        native = native or bool(_HEADER.search(file.read_bytes()))
        for key in content:
            if key.partition(".")[0] not in (*KEYS, "hydra", "defaults", SAVED_CODE, NAMED_CODE):
                raise UsageError(f"{file}: {unknown('key', key, KEYS)}")
        defaults, base = content.pop("defaults", []), content.pop("experiment", None)
        overrides = [each for each in defaults if re.match(r"\{'override ", str(each))]
        included = [each for each in defaults if each not in overrides]
        if "_self_" not in included:
            included.append("_self_")
        chosen = set(self.typed)
        for key in GROUPS:
            plain = native and isinstance(content.get(key), dict)
            if (name := _take_choice(key, content, plain)) is None:
                continue
            if key in self.typed:
                _set_aside(key, choice(key, name), content)
            elif not plain:
                overrides.append({f"override /{key}": choice(key, name)})
                chosen.add(key)
        if base is not None and (group or "experiment" not in self.typed):
            own = replace(self, typed=chosen, above=[*self.above, file]).experiment(str(base))
            base = own or choice("experiment", str(base))
            if group:
                included.insert(0, base)
            else:
                overrides.append({"override /experiment": base})
        node = _config({"defaults": [*included, *overrides]} | content)
        stem = file.resolve().parent.name if file.name == CONFIG else file.stem
        name = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', stem)}.own{crc32(bytes(file.resolve())):x}"
        ConfigStore.instance().store(name, node, group=group, package="_global_")
        return name


def original_name(name: str) -> str:
    return _STAND_IN.sub("", name)


def _take_choice(group: str, content: dict[str, Any], plain: bool) -> str | None:
    """Take the name out of `attack: alie` or `attack: {name: alie}`. With `plain`, it stays in."""
    value = content.get(group)
    if isinstance(value, dict):
        name = value.get(TARGET) or (value.get("name") if plain else value.pop("name", None))
    else:
        name = content.pop(group, None) or content.get(f"{group}.{TARGET}")
    return None if name is None else str(name)


def _set_aside(group: str, name: str, content: dict[str, Any]) -> None:
    """Keep a part's options for the runs in which `name` is still the choice."""
    given = {key: content.pop(key) for key in [*content] if key.partition(".")[0] == group}
    if options := _config(given).get(group):
        content[group] = {ONLY_FOR: {name: OmegaConf.to_container(options)}}


def _config(content: Mapping[str, Any]) -> DictConfig:
    node = OmegaConf.create()
    for key, value in content.items():
        OmegaConf.update(node, key, value)
    return node


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    endings = [""] if name.lower().endswith((".yaml", ".yml")) else [".yaml", ".yml", f"/{CONFIG}"]
    files = (folder / Path(name + end).expanduser() for folder in folders for end in endings)
    return next((file for file in files if file.is_file()), None)


def _read(file: Path, typed: Collection[str], stored: bool = False) -> dict[str, Any]:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is larger than a config can be: {MOST_BYTES:,} bytes")
        with file.open("rb") as stream:
            content: Any = OmegaConf.to_container(OmegaConf.load(stream))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror or error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("defaults", []), list):
        raise UsageError(f"{file} must hold keys and their values, such as `fhat: 5`")
    if stored or "format" in content or is_saved_run(file):
        return replay(file, typed)
    content = {spelling(str(key)): value for key, value in content.items()}
    _check_choices(file, content)
    return content


def _check_choices(file: Path, content: Mapping[str, Any]) -> None:
    """Refuse an empty choice, which would pass unnoticed, and a default that Hydra cannot read."""
    for group in GROUPS:
        if group not in content or (group == "experiment" and content[group] is None):
            continue
        node = content[group] if isinstance(content[group], dict) else {"name": content[group]}
        names = [node[key] for key in ("name", TARGET) if key in node]
        if names and not any(map(_is_name, names)):
            raise UsageError(f"{file}: {group} needs a name; give one, or remove the key")
    if not all(map(_is_default, content.get("defaults", []))):
        raise UsageError(f"{file}: a default must be a name, or like `override /attack: alie`")


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_default(entry: Any) -> bool:
    if isinstance(entry, dict) and len(entry) == 1:
        ((group, name),) = entry.items()
        return _is_name(group) and isinstance(name, str | list | None)
    return _is_name(entry)
