"""Earlier formats as today's code wants them. Files stay as they are until their run goes on."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.settings import Settings

_IN_TURNS = "dirichlet_in_turns"
# Format 1 knew two tasks, and did not store what they measure.
_QUADRATIC = [("gap", "gap"), ("grad_sq", "squared gradient"), ("w", "w")]
_CLASSIFICATION = [("accuracy", "test accuracy", True, True), ("loss", "test loss")]


def upgrade_config_3(config: Mapping[str, Any]) -> dict[str, Any]:
    upgraded = {**config, "settings": upgrade_settings_3(config["settings"])}
    if re.fullmatch(r"trust(_\w+)?", str(config["settings"].get("strategy"))):
        upgraded["corrections"] = [
            *config.get("corrections", ()),
            "its rounds were played by an earlier rule of the name trust; add overwrite=true to "
            "play them by today's",
        ]
    return upgraded


def upgrade_settings_3(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Two names meant something else before format 4. These are today's names for what they did."""
    upgraded = dict(settings)
    if settings.get("partition", "dirichlet") == "dirichlet" and settings["data"] != "quadratic":
        upgraded["partition"] = _IN_TURNS
    if settings["attack"] == "mimic":
        upgraded["attack.anew"] = True
    return upgraded


def as_spelt_in_3(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `upgrade_settings_3`. Today's `mimic`, which that format lacked, is kept apart."""
    spelt = dict(settings)
    if spelt["partition"] == _IN_TURNS:
        spelt["partition"] = "dirichlet"
    if spelt["attack"] == "mimic" and not spelt.pop("attack.anew", False):
        spelt["attack.anew"] = False
    return spelt


def as_begun(s: Settings, stored: Mapping[str, Any]) -> Settings:
    """The settings with which a stored run goes on, where its command means something else now."""
    if (s.partition, stored["partition"]) == ("dirichlet", _IN_TURNS):
        s = replace(s, partition=_IN_TURNS)
    if s.attack.name == stored["attack"] == "mimic" and stored.get("attack.anew"):
        s = replace(s, attack=replace(s.attack, options={**s.attack.options, "anew": True}))
    return s


def upgrade_config_1(config: Mapping[str, Any]) -> dict[str, Any]:
    metrics = _QUADRATIC if config["settings"].get("data") == "quadratic" else _CLASSIFICATION
    fields = "name", "label", "percent", "higher_is_better"
    upgraded = {**config, "metrics": [dict(zip(fields, each, strict=False)) for each in metrics]}
    s = config["settings"]
    if "." in str(s.get("data")) and (root := (config["execution"] or {}).get("data_root")):
        upgraded["settings"] = s | {"data.root": root}  # it tells a user's data sets apart
    if str(s.get("schedule")).startswith("theorem5") and s.get("sample") not in (None, s.get("n")):
        upgraded["corrections"] = [
            "its step size was set for all n clients, not for those sampled; add overwrite=true "
            "to run it with the right one"
        ]
    return upgraded


def read_checkpoint_1(data: bytes) -> dict[str, Any] | None:
    """The fields of a checkpoint, with its state as stored. None unless it has format 1."""
    header = data[8 : 8 + int.from_bytes(data[:8], "little")]
    if b'"w/0"' in header:
        arrays = trees.read_arrays(data)
        with suppress(KeyError, ValueError):
            record = json.loads(arrays.pop("record").tobytes())
            return {key: record[key] for key in ("format", "rows", "seconds")} | {"state": arrays}
    return None


def upgrade_state_1(
    arrays: Mapping[str, np.ndarray], done: int, steps: int, travels: Sequence[bool]
) -> Tree:
    """Format 1 held every array of the model, and a state for the rule but not for its `steps`."""

    def group(name: str) -> dict[str, np.ndarray]:
        keys = (key.split("/") for key in arrays)
        members = sorted(int(k) for prefix, k in keys if prefix == name)
        return {str(k): arrays[f"{name}/{k}"] for k in members}

    def travelling(name: str) -> list[np.ndarray]:
        return [x for x, travel in zip(group(name).values(), travels, strict=False) if travel]

    if (rule := arrays.get("rule/0")) is not None:  # one value for each float of the model
        sizes = [x.size * (x.dtype.kind == "f") for x in group("w").values()]
        rule = rule[np.repeat(travels, sizes)]
    model = {str(i): x for i, x in enumerate(travelling("w"))}
    return {
        "server": {"model": model, "round": done, "rule": [*[None] * steps, rule]},
        "velocities": group("velocity"),
        "attack": None,
        "random_iterate": travelling("iterate"),
    }
