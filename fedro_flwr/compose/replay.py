"""Reads a stored run's config.yaml as keys. It may be somebody else's, so it is only data."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr.aggregators.registry import STEPS, split_name
from fedro_flwr.compose.groups import NAMED_CODE, PARTS, SAVED_CODE, WITH_OPTIONS
from fedro_flwr.compose.keywords import literal
from fedro_flwr.settings import Settings
from fedro_flwr.settings.keys import keys
from fedro_flwr.settings.part import TARGET, targets_in
from fedro_flwr.store.files import begins_as_ours, read_config, reading
from fedro_flwr.store.journal import JOURNAL, VERDICT, WORST
from fedro_flwr.store.layout import CHECKPOINT, CONFIG, MODEL, RESULT, ROUNDS

# An option may not be one of the keys by which a config chooses its part.
_OPTION = re.compile(rf"({'|'.join(PARTS)})\.(?!name$|_\w+_$)\w+")
_BESIDE = {CONFIG: (ROUNDS, CHECKPOINT, MODEL, RESULT), WORST: (JOURNAL, VERDICT)}


def is_saved_run(file: Path) -> bool:
    """Whether a file begins like a stored run's config, or lies among the files of a result."""
    beside = (file.parent / name for name in _BESIDE.get(file.name, ()))
    return file.is_file() and (begins_as_ours(file) or any(map(Path.exists, beside)))


def replay(file: Path, typed: Collection[str]) -> dict[str, Any]:
    """The stored run's keys, without those that belong to the machine that it ran on.

    Code that the file names, and that no `typed` key replaces, is listed under `NAMED_CODE`.
    """
    saved = read_config(file)
    with reading(file):
        settings, execution = dict(saved["settings"]), saved["execution"] or {}
        for key, value in settings.items():
            if key not in keys(Settings) and not _OPTION.fullmatch(key):
                raise ValueError(f"{key!r} is no setting")
            if key in PARTS and not re.fullmatch(r"[\w.:]+", value):
                raise ValueError(f"{value!r} is no name of a {key}")
        if "pre" in typed and "." not in settings["strategy"]:
            _drop_steps(settings)
        if execution.get("data_root"):
            settings["data.root"] = execution["data_root"]
        settings |= {k: execution[k] for k in ("stack", "eval_every") if k in execution}
        # Hydra merges a typed option into the stored one, which would keep the stored code.
        settings = {k: v for k, v in settings.items() if k not in typed or not any(targets_in(v))}
        named = [
            f"{key}={target}"
            for key, value in settings.items()
            for target in _code_in(key, value, typed)
        ]
        found = {**settings, SAVED_CODE: dict(saved.get("code") or {})}
        found |= {NAMED_CODE: named} if named else {}
        return {key: literal(key, value) for key, value in found.items()}


def _code_in(key: str, value: Any, typed: Collection[str]) -> list[str]:
    is_path = key in (*PARTS, *WITH_OPTIONS) and "." in str(value)
    is_replaced = key in typed or f"{key}.{TARGET}" in typed
    return [value] if is_path and not is_replaced else [*targets_in(value)]


def _drop_steps(settings: dict[str, Any]) -> None:
    """Our rules are saved with their steps in the name, and a typed `pre` replaces the steps."""
    settings["strategy"], steps = split_name(settings["strategy"])
    for option in (option for step in steps for option in named_parameters(STEPS[step])):
        settings.pop(f"strategy.{option}", None)
