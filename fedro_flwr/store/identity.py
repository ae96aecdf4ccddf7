"""When two runs are the same experiment. All of it works on `Settings.identity()`."""

import json
import re
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any

from fedro_flwr.schedule import paper_decay
from fedro_flwr.settings import Settings

Identity = Mapping[str, Any]

DEFAULTS = Settings().identity()


def cell_name(identity: Identity) -> str:
    """The settings that are most often swept, then a digest of all that are not the default."""
    changed = {key: identity[key] for key in differences({}, identity)}
    digest = sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:10]
    names = [identity[key].rpartition(".")[2] for key in ("strategy", "attack")]
    values = [f"{key}{identity[key]}" for key in ("f", "fhat", "alpha", "seed")]
    return re.sub(r"[^\w.-]", "_", "-".join([*names, *values, digest]))


def differences(old: Identity, new: Identity, idle: Collection[str] = ()) -> list[str]:
    """The keys on which two runs differ, apart from `idle` ones and their options.

    A key that a run lacks had its default.
    """
    old, new = {**DEFAULTS, **old}, {**DEFAULTS, **new}
    keys = (key for key in new | old if key.partition(".")[0] not in idle)
    return [key for key in keys if old.get(key, ...) != new.get(key, ...)]


def extends(old: Identity, settings: Settings, done: int) -> bool:
    """Whether `settings` differ only in their rounds, and would take the same first `done`."""
    new = settings.identity()
    if differences(old, new, settings.idle) != ["rounds"] or new["rounds"] < done:
        return False
    if new["schedule"] == "paper":
        so_far = range(1, done + 1)
        return all(paper_decay(t, old["rounds"]) == paper_decay(t, new["rounds"]) for t in so_far)
    return new["schedule"] == "constant" or done == 0
