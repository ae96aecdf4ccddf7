"""From a data set's name to tensors on a device."""

import json
from dataclasses import replace
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fedro_flwr.data import own
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.data.label import Label
from fedro_flwr.data.preparation import Inputs
from fedro_flwr.errors import UsageError
from fedro_flwr.models.parameters import to_tensor
from fedro_flwr.settings import Part
from fedro_flwr.training.examples import Examples, Pixels, as_examples, as_pair
from fedro_flwr.user_code import UserObject


class Owners(NamedTuple):
    """The client of each example, for data that name their clients."""

    names: tuple[str, ...]
    train: np.ndarray  # Each training example's client, as an index into `names`.
    test: np.ndarray


class Data(NamedTuple):
    train: Examples
    test: Examples
    classes: tuple[str, ...]  # The names of the classes, if the data give any.
    notes: tuple[str, ...] = ()  # Sentences that tell the user what was read.
    owners: Owners | None = None
    inputs: Inputs | None = None  # The recipe by which x was made. A user's function has none.
    label: Label | None = None  # The meaning of y, for a table or arrays.
    jpeg: bool = False  # Whether the images came from JPEG files.


def load_data(part: Part, root: Path | None, device: torch.device) -> Data:
    """Load a data set. The process keeps the last two, so that an actor's cells share them."""
    return _load(part.name, json.dumps(dict(part.options)), part.instance, root, device)


def forget_data() -> None:
    """Drop the loaded data, since the files or the user's function may change before a next run."""
    _load.cache_clear()


@lru_cache(maxsize=2)
def _load(
    name: str, options: str, instance: UserObject | None, root: Path | None, device: torch.device
) -> Data:
    part = Part(name, json.loads(options), instance)
    data = _call_function(part, root) if part.custom else _read_records(part, root)
    return data._replace(train=data.train.to(device), test=data.test.to(device))


def _read_records(part: Part, root: Path | None) -> Data:
    if part.name in own.OPTIONS:
        r, augment = own.records_of(part, root), False
    else:
        read = DATA[part.name]
        r = read(root, **part.options)
        augment = part.options.get("augment", signature(read).parameters["augment"].default)
    if not r.test.any():
        raise UsageError(f"data={part.name} has too few examples to leave any for testing")
    train, test = (
        as_examples((to_tensor(r.x[rows]).contiguous(), to_tensor(r.y[rows])))
        for rows in (~r.test, r.test)
    )
    pixels = Pixels(*_standardise(train.x), augment) if r.x.dtype == np.uint8 else None
    train, test = (replace(each, pixels=pixels, widths=r.inputs.widths) for each in (train, test))
    owners = Owners(r.clients, r.owners[~r.test], r.owners[r.test]) if r.clients else None
    return Data(train, test, r.classes, r.notes, owners, r.inputs, r.label, r.jpeg)


def _standardise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the scale and shift that give each channel mean 0 and variance 1."""
    channels = x.flatten(0, 2).unbind(1)
    counts = torch.stack([c.contiguous().bincount(minlength=256) for c in channels]).double()
    shares, values = counts / counts.sum(1, keepdim=True), torch.arange(256)
    mean = (shares * values).sum(1)
    deviation = (shares * (values - mean[:, None]) ** 2).sum(1).sqrt().clamp(min=1)
    return (1 / deviation).float(), (-mean / deviation).float()


def _call_function(part: Part, root: Path | None) -> Data:
    splits = part.resolve()
    if callable(splits):
        splits = splits(**part.arguments() | ({"root": root} if root else {}))
    if not isinstance(splits, tuple | list) or len(splits) != 2:
        raise UsageError(f"{part.name} must return (train, test), each (x, y) or a torch Dataset")
    (train_x, train_y), (test_x, test_y) = map(as_pair, splits)
    classes: tuple[str, ...] = ()
    if not isinstance(train_y, torch.Tensor) and any(map(_is_text, _flat(train_y)[:100])):
        if not all(map(_is_text, labels := np.concatenate([_flat(train_y), _flat(test_y)]))):
            raise UsageError(f"some labels of {part.name} are text, and some are missing or not")
        names, codes = np.unique(labels.astype(str), return_inverse=True)
        classes, (train_y, test_y) = tuple(names.tolist()), np.split(codes, [len(train_y)])
    return Data(as_examples((train_x, train_y)), as_examples((test_x, test_y)), classes)


def _flat(y: Any) -> np.ndarray:
    return np.asarray(y, object).ravel()


def _is_text(label: Any) -> bool:
    return isinstance(label, str | bytes)
