"""A data set, ours or a user's, and a model to fit to it.

Checking loads no torch, which would keep a sweep's driver waiting for seconds.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from fedro_flwr._util.signatures import named_parameters, takes_any_keyword
from fedro_flwr.data import own
from fedro_flwr.data.files import fingerprint
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.data.images.pictures import suffixes
from fedro_flwr.errors import UsageError, require, unknown
from fedro_flwr.settings import Part, Settings
from fedro_flwr.settings.experiment import DIRICHLET
from fedro_flwr.settings.keys import keys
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
    named = s.data.name in own.OPTIONS and own.records_of(s.data, s.execution.data_root).clients
    if named and s.partition in ("natural", "auto"):
        added = s.f if s.attacker_data == "copied" else 0
        return replace(s, partition="natural", n=len(named) + added)
    if s.partition == "natural":
        raise UsageError(
            "partition=natural needs data that name their clients: data.client= for a table, or "
            "an array named client"
        )
    return replace(s, partition="dirichlet") if s.partition == "auto" else s


def build(settings: Settings, needs: Needs, device: "torch.device") -> "Task":
    from fedro_flwr.tasks.supervised import Supervised

    source, task = _without_task(settings.data)
    return Supervised(replace(settings, data=source), task, needs, device)


def _model(part: Part) -> Part:
    if part in _PLAIN_MODELS:
        return part
    from fedro_flwr.models.builtin import MODELS

    return part.checked("model", part.builder("model", MODELS), ("input_shape", "classes"))


def _data(settings: Settings) -> Part:
    part, root = settings.data, settings.execution.data_root
    if part.custom:
        if not part.instance or callable(part.instance.value):
            _without_task(part)[0].checked("data", part.builder("data", DATA))
        return replace(part, options={**part.options, "root": str(root)}) if root else part
    own.check_reader(part.name, root)
    if part.name in own.OPTIONS:
        return own.checked(part, root)
    builder = part.builder("data", DATA)
    if root and part.name == "digits":
        raise UsageError(
            "data=digits takes no data.root; choose the data set too, as in data=mnist"
        )
    if not isinstance(augment := part.options.get("augment", True), bool):
        raise UsageError(f"data.augment must be true or false, not {augment!r}")
    part, task = _without_task(part)
    part = part.checked("data", builder, ("root",))
    part = replace(part, options={**part.options, "task": task}) if task == "regression" else part
    if part.name != "folder":
        return part
    if root is None:
        raise UsageError("data=folder needs data.root=, with one folder of images per class")
    return Part(part.name, {**part.options, "contents": fingerprint(root, suffixes=suffixes())})


def _without_task(part: Part) -> tuple[Part, str | None]:
    """Take `data.task` out of the options, unless the reader or the user's function takes it."""
    if part.name in own.OPTIONS or "task" not in part.options:
        return part, None
    function = part.instance.value if part.instance else part.resolve()
    if callable(function) and (takes_any_keyword(function) or "task" in named_parameters(function)):
        return part, None
    options = dict(part.options)
    if (task := options.pop("task")) not in _TASKS:
        raise unknown("data.task", str(task), _TASKS)
    return replace(part, options=options), task
