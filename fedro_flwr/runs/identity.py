"""When two runs are the same experiment. All of it works on `Settings.science()`."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from fedro_flwr.config.settings import Settings
from fedro_flwr.tasks.schedule import paper_decay

Science = Mapping[str, Any]

DEFAULTS = Settings().science()


def cell_name(science: Science) -> str:
    """The settings that are most often swept, then a digest of all that are not the default."""
    changed = {key: science[key] for key in differences({}, science)}
    digest = sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:10]
    names = [science[key].rpartition(".")[2] for key in ("strategy", "attack")]
    values = [f"{key}{science[key]}" for key in ("f", "fhat", "alpha", "seed")]
    return re.sub(r"[^\w.-]", "_", "-".join([*names, *values, digest]))


def differences(old: Science, new: Science) -> list[str]:
    """The keys on which two runs differ. A key that a run lacks had its default."""
    old, new = {**DEFAULTS, **old}, {**DEFAULTS, **new}
    return [key for key in new | old if old.get(key, ...) != new.get(key, ...)]


def extends(old: Science, new: Science, done: int) -> bool:
    """Whether `new` differs only in its rounds, and would have taken the same first `done`."""
    if differences(old, new) != ["rounds"] or new["rounds"] < done:
        return False
    if new["schedule"] == "paper":
        so_far = range(1, done + 1)
        return all(paper_decay(t, old["rounds"]) == paper_decay(t, new["rounds"]) for t in so_far)
    return new["schedule"] == "constant" or done == 0
