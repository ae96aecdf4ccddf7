"""Converts earlier formats on reading. Their files stay as they are until the run goes on."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.trees import Tree
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import Metric

_IN_TURNS = "dirichlet_in_turns"
# Format 1 knew two tasks, and did not store what they measure.
_QUADRATIC = [Metric("gap", "gap"), Metric("grad_sq", "squared gradient"), Metric("w", "w")]
_CLASSIFICATION = [
    Metric("accuracy", "test accuracy", percent=True, higher_is_better=True),
    Metric("loss", "test loss"),
]


def upgrade_config(config: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Today's form of a config. Its `corrections` say why the run would give another result now."""
    upgraded, s, corrections = dict(config), config["settings"], []
    if version == 1:
        metrics = _QUADRATIC if s.get("data") == "quadratic" else _CLASSIFICATION
        upgraded["metrics"] = [asdict(metric) for metric in metrics]
        if "." in str(s.get("data")) and (root := (config["execution"] or {}).get("data_root")):
            s = s | {"data.root": root}  # The root tells a user's data sets apart.
        sampled = s.get("sample") not in (None, s.get("n"))
        if sampled and str(s.get("schedule")).startswith("theorem5"):
            corrections.append(
                "its step size was set for all n clients, not for those sampled; add "
                "overwrite=true to run it with the right one"
            )
    if version <= 3:
        s = upgrade_settings_3(s)
        if re.fullmatch(r"trust(_\w+)?", str(s.get("strategy"))):
            corrections.append(
                "its rounds were played by an earlier rule of the name trust; add overwrite=true "
                "to play them by today's"
            )
    return upgraded | {"settings": s, "corrections": corrections}


def upgrade_settings_3(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give today's names to what `dirichlet` and `mimic` did before format 4."""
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
    """The settings that continue a stored run, whose command may mean something else by now."""
    if (s.partition, stored["partition"]) == ("dirichlet", _IN_TURNS):
        s = replace(s, partition=_IN_TURNS)
    if s.attack.name == stored["attack"] == "mimic" and stored.get("attack.anew"):
        s = replace(s, attack=replace(s.attack, options={**s.attack.options, "anew": True}))
    return s


def read_checkpoint_1(data: bytes) -> dict[str, Any] | None:
    """The fields of a format 1 checkpoint, with its state as stored. None for another format."""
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

    if (rule := arrays.get("rule/0")) is not None:  # The rule had a value for each model float.
        sizes = [x.size * (x.dtype.kind == "f") for x in group("w").values()]
        rule = rule[np.repeat(travels, sizes)]
    model = {str(i): x for i, x in enumerate(travelling("w"))}
    return {
        "server": {"model": model, "round": done, "rule": [*[None] * steps, rule]},
        "velocities": group("velocity"),
        "attack": None,
        "random_iterate": travelling("iterate"),
    }
