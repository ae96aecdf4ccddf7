"""A data set, ours or a user's, and a model to fit to it.

Checking loads no torch, which would keep a sweep's driver waiting for seconds.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedro_flwr.data import own
from fedro_flwr.data.files import fingerprint
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.data.images.pictures import suffixes
from fedro_flwr.errors import UsageError, require, unknown
from fedro_flwr.settings import Part, Settings
from fedro_flwr.settings.experiment import DIRICHLET
from fedro_flwr.settings.keys import keys
from fedro_flwr.settings.part import TARGET
from fedro_flwr.tasks.needs import Needs

if TYPE_CHECKING:
    import torch

    from fedro_flwr.tasks.task import Task

_PLAIN_MODELS = [*map(Part, ("mlp", "linear", "cnn", "resnet20"))]
_PLAIN_MODELS += [Part("mlp", {"norm": each}) for each in (False, "batch")]
_SPLIT_KEYS = "sizes", "examples", "lone_class", "lone_images", "copies"
_TASKS = ("classification", "regression")


def check(settings: Settings, needs: Needs) -> Settings:
    settings = replace(settings, data=_data(settings), model=_model(settings.model))
    s = _with_clients(settings)
    if s.partitioner.custom:
        require("flwr_datasets", extra="partitioners")
        s.partitioner.checked("partition", s.partitioner.builder("partition", {}))
    elif s.partition_options:
        raise UsageError(f"partition={s.partition} takes no options")
    if s.partition not in (*DIRICHLET, "iid", "sorted"):
        given = [name for name in _SPLIT_KEYS if getattr(s, name) != keys(Settings)[name].default]
        if given and settings.partition not in ("validation", "auto", "natural"):
            raise UsageError(
                f"partition={s.partition} sets the clients' sizes; leave out {given[0]}="
            )
        s = s.ignoring(*given)
    return s if s.partition in DIRICHLET else s.ignoring("alpha")


def _with_clients(s: Settings) -> Settings:
    """Settle partition=auto. If the data name their clients, they also set n."""
    if s.partition in ("natural", "auto") and (named := _clients(s)):
        return replace(s, partition="natural", n=len(named) + s.added_attackers)
    if s.partition == "natural":
        raise UsageError(
            "partition=natural needs data that name their clients: data.client= for a column, an "
            "array named client, or a function that returns (x, y, client) to train on"
        )
    return replace(s, partition="dirichlet") if s.partition == "auto" else s


def _clients(s: Settings) -> tuple[str, ...]:
    root = s.execution.data_root
    if s.data.name in own.OPTIONS:
        return own.records_of(own.divided(s.data)[0], root).clients
    if not s.data.custom:
        return ()
    import torch

    from fedro_flwr.tasks.loading import load_data

    owners = load_data(s.data, root, torch.device("cpu")).owners
    return owners.names if owners else ()


def build(settings: Settings, needs: Needs, device: "torch.device") -> "Task":
    from fedro_flwr.tasks.supervised import Supervised

    is_read = settings.data.name in own.OPTIONS
    task = (settings.data.options if is_read else own.divided(settings.data)[1]).get("task")
    return Supervised(settings, task, needs, device)


def _model(part: Part) -> Part:
    if part in _PLAIN_MODELS:
        return part
    from fedro_flwr.models.builtin import MODELS

    return part.checked("model", part.builder("model", MODELS), ("input_shape", "classes"))


def _data(settings: Settings) -> Part:
    (part, ours), root = own.divided(settings.data), settings.execution.data_root
    if ours.get("task", _TASKS[0]) not in _TASKS:
        raise unknown("data.task", str(ours["task"]), _TASKS)
    augment = (ours if part.custom else settings.data.options).get("augment", False)
    if not isinstance(augment, bool) and not (isinstance(augment, dict) and TARGET in augment):
        raise UsageError(
            f"data.augment must be true or false, not {augment!r}; name a transform as "
            f"data.augment.{TARGET}=mine.transform"
        )
    if part.custom:
        if not part.instance or callable(part.instance.value):
            part.checked("data", part.builder("data", DATA))
        part = replace(part, options={**part.options, "root": str(root)}) if root else part
    else:
        part = _with_reader(part, root)
    # The options that change nothing are left out, so that one experiment has one name.
    idle = [("augment", False), *([] if part.custom else [("task", "classification")])]
    return replace(part, options={**part.options, **dict(x for x in ours.items() if x not in idle)})


def _with_reader(part: Part, root: Path | None) -> Part:
    own.check_reader(part.name, root)
    if part.name in own.OPTIONS:
        return own.checked(part, root)
    builder = part.builder("data", DATA)
    if root and part.name == "digits":
        raise UsageError(
            "data=digits takes no data.root; choose the data set too, as in data=mnist"
        )
    part = part.checked("data", builder, ("root",))
    if part.name != "folder":
        return part
    if root is None:
        raise UsageError("data=folder needs data.root=, with one folder of images per class")
    return Part(part.name, {**part.options, "contents": fingerprint(root, suffixes=suffixes())})
