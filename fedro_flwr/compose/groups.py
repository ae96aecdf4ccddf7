"""The keys as Hydra sees them: groups of named choices, and plain keys with defaults."""

from contextlib import suppress
from importlib.resources import files
from typing import Any

from hydra.core.config_store import ConfigStore

from fedro_flwr.aggregators import make_rule
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.attacks.registry import ATTACKS, CLIENT_ATTACKS
from fedro_flwr.errors import UsageError, normalise
from fedro_flwr.settings import NO_ATTACK, Command, Execution, Resources, Settings
from fedro_flwr.settings.experiment import HONEST
from fedro_flwr.settings.keys import keys
from fedro_flwr.settings.part import TARGET

PACKAGE = "fedro_flwr.conf"
PARTS = ("strategy", "attack", "client", "data", "model")
WITH_OPTIONS = ("partition", "optimizer")  # These plain keys may name code, which has options.
GROUPS = (*PARTS, "engine", "experiment")
ONLY_FOR = "_only_for_"  # A part's options that apply to one choice only, by its name.
OBJECT = "_object_"  # The name of the data that were passed from Python.
UNCHOSEN = "_unchosen_"  # The mark of a rule or an attack that the user has not chosen.
SAVED_CODE = "_saved_code_"  # The digests of the code that a replayed run was saved with.
NAMED_CODE = "_named_code_"  # The code that a replayed run names, and the user has not typed.
REGISTERED = {
    "strategy": [
        *RULES,
        *(f"{rule}_nnm" for rule in ("cwmed", "cwtm", "gm", "krum", "mean")),
        "cwtm_nnm_arc",
    ],
    "attack": [*ATTACKS, *CLIENT_ATTACKS, NO_ATTACK.name],
    "client": [HONEST.name],
}
SECTIONS = (Settings, Execution, Command)
KEYS = sorted({*GROUPS, "resources", "report", *(key for each in SECTIONS for key in keys(each))})


def defaults() -> dict[str, Any]:
    plain = {k: v.default for each in SECTIONS for k, v in keys(each).items() if k not in GROUPS}
    resources = {name: key.default for name, key in keys(Resources).items()}
    return plain | {"resources": resources, "report": {}}


def built_in(group: str) -> list[str]:
    if group in REGISTERED:
        return sorted(REGISTERED[group])
    names = (file.name for file in files(PACKAGE).joinpath(group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def spelling(key: str) -> str:
    """The key as the config spells it. `partition.NAME` is kept as `partition_options.NAME`."""
    head, dot, option = key.partition(".")
    head = normalise(head)
    head += "_options" if dot and head in WITH_OPTIONS else ""
    return head + dot + option.replace("-", "_")


def key_of(word: str) -> str:
    """The key that an override such as `++attack.z=1` sets."""
    return word.lstrip("+").partition("=")[0]


def choice(group: str, name: str) -> str:
    """The name under which Hydra finds a choice.

    An import path or a rule with steps has no file, so its config is stored here. Any other
    unknown name is left to Hydra, which may find it in a folder of the user's.
    """
    name, store = name.strip(), ConfigStore.instance().store
    if normalise(name) in built_in(group):
        return normalise(name)
    if "." in name and group == "data":
        # As in conf/data/table.yaml, nobody attacks the user's data unless a key asks for it.
        store(name, {"data": {TARGET: name}, "f": None, "fhat": None}, group, "_global_")
    elif "." in name and group in PARTS:
        store(name, {TARGET: name}, group)
    elif group == "strategy":
        with suppress(UsageError):
            name = make_rule(name).name
            store(name, {"name": name}, group)
    return name


def store_data_object(name: str, reader: str) -> str:
    """Store a choice of data that reads the object `name` with `reader`, such as `table`."""
    node = {"defaults": [reader, "_self_"], "data": {OBJECT: name}}
    ConfigStore.instance().store(OBJECT + name, node, group="data", package="_global_")
    return OBJECT + name


ConfigStore.instance().store("fedro_keys", defaults())
for group, names in REGISTERED.items():
    for name in names:
        ConfigStore.instance().store(name, {"name": name}, group=group)
    usual = {"name": keys(Settings)[group].default.name, UNCHOSEN: True}
    ConfigStore.instance().store("default", usual, group=group)
