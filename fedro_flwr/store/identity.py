"""When two runs are the same experiment. An identity comes from `Settings.identity()`."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from hashlib import sha256
from typing import Any

from fedro_flwr.settings import Settings
from fedro_flwr.settings.schedule import decay

Identity = Mapping[str, Any]

# What a stored run meant by a key that it lacks, and what a cell's name leaves out. These are no
# defaults, which are free to change. A new key is added here with the value that earlier runs had.
BASELINE: dict[str, Any] = {
    "strategy": "cwtm",
    "pre": [],
    "attack": "gaussian",
    "client": "honest",
    "n": 16,
    "f": 4,
    "fhat": 4,
    "alpha": 1.0,
    "seed": 0,
    "data": "digits",
    "model": "mlp",
    "partition": "dirichlet",
    "partition_options": {},
    "sizes": "equal",
    "examples": None,
    "lone_class": None,
    "lone_images": False,
    "copies": 1,
    "joins": 1,
    "reconnects": None,
    "workloads": [],
    "update_noise": 0.0,
    "weights": "equal",
    "sample": None,
    "sample_attackers": None,
    "availability": 1.0,
    "attacker_data": "own",
    "attack_start": 1,
    "attack_stop": None,
    "attack_period": None,
    "attack_noise": 0.0,
    "attack_rename": None,
    "attack_claim": 1.0,
    "missing": "byzantine",
    "validation_size": 100,
    "evaluate": 64,
    "hold_out": False,
    "validation_classes": None,
    "start": None,
    "pretrain": 0,
    "rounds": 60,
    "local_steps": 5,
    "local_epochs": None,
    "batch_size": 32,
    "lr": 0.01,
    "schedule": "constant",
    "smoothness": 1.0,
    "beta": 0.5,
    "weight_decay": 0.0,
    "momentum": 0.0,
    "optimizer": "sgd",
    "optimizer_options": {},
    "proximal_mu": 0.0,
    "server": "avg",
    "server_lr": None,
    "server_momentum": 0.9,
    "precision": "full",
    "output": "last",
}


def cell_name(identity: Identity) -> str:
    """The settings that are most often swept, then a digest of all that differ from BASELINE."""
    changed = {key: identity[key] for key in differences({}, identity)}
    digest = sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:10]
    names = [identity[key].rpartition(".")[2] for key in ("strategy", "attack")]
    values = [f"{key}{identity[key]}" for key in ("f", "fhat", "alpha", "seed")]
    return re.sub(r"[^\w.-]", "_", "-".join([*names, *values, digest]))


def differences(old: Identity, new: Identity, idle: Collection[str] = ()) -> list[str]:
    """The keys on which two runs differ, apart from `idle` ones and their options.

    A key that a run lacks had the baseline's value.
    """
    old, new = _comparable(old), _comparable(new)
    keys = (key for key in new | old if key.partition(".")[0] not in idle)
    return [key for key in keys if old.get(key, ...) != new.get(key, ...)]


def _comparable(identity: Identity) -> dict[str, Any]:
    full = {**BASELINE, **identity}
    if full["data"] == "table" and isinstance(full.get("data.test"), str):
        del full["data.test"]  # The path does not matter, since `data.contents` covers that file.
    if full["data"] == "arrays" and full.get("data.layout") == "images":
        del full["data.layout"]  # A run without a layout meant `images`.
    if not may_meet_silence(full):
        full["missing"] = BASELINE["missing"]  # The key has no effect, so any value is the same.
    return full


def may_meet_silence(identity: Identity) -> bool:
    """Whether the key `missing` can matter. Of our attacks, only one ever sends nothing."""
    attack = identity["attack"]
    return bool(identity["availability"] < 1 or attack == "silent" or "." in attack)


def extends(old: Identity, settings: Settings, done: int) -> bool:
    """Whether `settings` differ only in their rounds, and would repeat the first `done` rounds."""
    new = settings.identity()
    if differences(old, new, settings.idle) != ["rounds"] or new["rounds"] < done:
        return False
    if new["schedule"].startswith("theorem"):
        return done == 0
    before, now = (partial(decay, new["schedule"], rounds=each["rounds"]) for each in (old, new))
    return all(before(t) == now(t) for t in range(1, done + 1))
