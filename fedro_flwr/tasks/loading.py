"""From a data set's name to tensors on a device."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fedro_flwr._util.signatures import named_parameters
from fedro_flwr._util.trees import as_array
from fedro_flwr._util.words import show
from fedro_flwr.data import own
from fedro_flwr.data.given import CHANNELS, GivenInputs, NamedInputs
from fedro_flwr.data.huggingface.library import handed_over, is_data_set
from fedro_flwr.data.images.catalogue import DATA
from fedro_flwr.data.label import Label
from fedro_flwr.data.preparation import Inputs, Records
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.models.parameters import to_tensor
from fedro_flwr.settings import Part
from fedro_flwr.training.augmentation import Transform
from fedro_flwr.training.examples import (
    Examples,
    Pixels,
    as_columns,
    as_examples,
    cropped_and_flipped,
)
from fedro_flwr.user_code import UserObject


class Owners(NamedTuple):
    """The client of each example, for data that name their clients."""

    names: tuple[str, ...]
    train: np.ndarray  # Each training example's client, as an index into `names`.
    test: np.ndarray  # This is empty unless every test example belongs to one of the clients.

    @staticmethod
    def of(names: tuple[str, ...], train: np.ndarray, test: np.ndarray) -> "Owners":
        return Owners(names, train, test if (test >= 0).all() else test[:0])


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
    part, ours = own.divided(Part(name, json.loads(options), instance))
    augment = ours.pop("augment", False)
    if part.custom:
        data = _call_function(part, root, ours)
    elif name in own.OPTIONS:
        data = _from_records(own.records_of(part, root), name)
    else:
        data = _from_records(DATA[name](root, **part.options), name)
        augment = part.options.get("augment", signature(DATA[name]).parameters["augment"].default)
    train = _augmented(data.train, augment) if augment else data.train
    return data._replace(train=train.to(device), test=data.test.to(device))


def _augmented(train: Examples, augment: Any) -> Examples:
    if train.transform:
        raise UsageError("the data come with a transform, so leave out data.augment")
    if augment is not True:
        return replace(train, transform=Transform.of(augment))
    if train.pixels:
        return replace(train, pixels=replace(train.pixels, augment=True))
    if train.x.ndim != 4 or train.x.size(1) not in CHANNELS:
        raise UsageError(
            "data.augment=true crops and flips images of shape (C, H, W); for these data, name a "
            "transform as data.augment._target_=mine.transform"
        )
    return replace(train, transform=Transform.of(cropped_and_flipped))


def _from_records(r: Records, name: str) -> Data:
    if not r.test.any():
        raise UsageError(f"data={name} has too few examples to leave any for testing")
    named = r.inputs if isinstance(r.inputs, NamedInputs) else None
    train, test = (
        _examples(to_tensor(r.x[rows]).contiguous(), to_tensor(r.y[rows]), named)
        for rows in (~r.test, r.test)
    )
    are_pixels = r.x.dtype == np.uint8 and not isinstance(r.inputs, GivenInputs | NamedInputs)
    pixels = Pixels(*_standardise(train.x), False) if are_pixels else None
    train, test = (replace(each, pixels=pixels, widths=r.inputs.widths) for each in (train, test))
    owners = Owners.of(r.clients, r.owners[~r.test], r.owners[r.test]) if r.clients else None
    return Data(train, test, r.classes, r.notes, owners, r.inputs, r.label, r.jpeg)


def _examples(x: Any, y: Any, named: NamedInputs | None) -> Examples:
    """Named inputs keep the dtype that they were packed in, since tokens may lie among floats."""
    examples = as_examples((x, y))
    return replace(examples, x=torch.as_tensor(x), named=named) if named else examples


def _standardise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the scale and shift that give each channel mean 0 and variance 1."""
    channels = x.flatten(0, 2).unbind(1)
    counts = torch.stack([c.contiguous().bincount(minlength=256) for c in channels]).double()
    shares, values = counts / counts.sum(1, keepdim=True), torch.arange(256)
    mean = (shares * values).sum(1)
    deviation = (shares * (values - mean[:, None]) ** 2).sum(1).sqrt().clamp(min=1)
    return (1 / deviation).float(), (-mean / deviation).float()


def _call_function(part: Part, root: Path | None, ours: dict[str, Any]) -> Data:
    """`ours` are the options that the function does not take."""
    function = given = part.resolve()
    if callable(function):
        given = function(**part.arguments() | ({"root": root} if root else {}))
    if is_data_set(given):
        reader = Part("huggingface", ours, handed_over(given))
        return _from_records(own.records_of(reader, None), part.name)
    if strangers := ours.keys() - {"task"}:
        known = named_parameters(function) if callable(function) else ()
        raise unknown("key", f"data.{min(strangers)}", [f"data.{name}" for name in known])
    if not isinstance(given, tuple | list) or len(given) != 2 + any(map(callable, given[2:])):
        raise UsageError(f"{part.name} must return (train, test), each (x, y) or a torch Dataset")
    data = _from_splits(*map(_split, given[:2]), name=part.name)
    return data._replace(train=_augmented(data.train, given[2])) if given[2:] else data


def _split(given: Any) -> Any:
    if is_data_set(given):
        raise UsageError("give the splits of Hugging Face as DatasetDict(train=..., test=...)")
    if not isinstance(split := as_columns(given), tuple | list) or len(split) not in (2, 3):
        raise UsageError(
            "data must be a pair (x, y) of arrays or tensors, or (x, y, client), or a Dataset of "
            "such items"
        )
    return [*split, None][:3]


def _from_splits(*splits: Any, name: str) -> Data:
    (train_x, train_y, train_ids), (test_x, test_y, test_ids) = splits
    classes: tuple[str, ...] = ()
    if not isinstance(train_y, torch.Tensor) and any(map(_is_text, _flat(train_y)[:100])):
        if not all(map(_is_text, labels := np.concatenate([_flat(train_y), _flat(test_y)]))):
            raise UsageError(f"some labels of {name} are text, and some are missing or not")
        names, codes = np.unique(labels.astype(str), return_inverse=True)
        classes, (train_y, test_y) = tuple(names.tolist()), np.split(codes, [len(train_y)])
    if named := NamedInputs.of(train_x) if isinstance(train_x, Mapping) else None:
        train_x, test_x = named.packed(train_x), named.packed(test_x)
    train, test = _examples(train_x, train_y, named), _examples(test_x, test_y, named)
    if train_ids is None:
        return Data(train, test, classes, inputs=named)
    ids = _client_ids(train_ids, train), _client_ids(test_ids, test)
    names, codes = np.unique(ids[0], return_inverse=True)
    places = {each: k for k, each in enumerate(names.tolist())}
    tested = np.array([places.get(each, -1) for each in ids[1].tolist()], int)
    return Data(train, test, classes, (), Owners.of(tuple(map(show, places)), codes, tested), named)


def _client_ids(given: Any, examples: Examples) -> np.ndarray:
    if given is None:
        return np.zeros(0)
    ids = as_array(given)
    if ids.shape != (len(examples),) or any(k is None or k != k for k in ids.tolist()):
        raise UsageError(
            f"client must hold a name or a number for each of {len(examples):,} examples"
        )
    return ids.astype(str) if ids.dtype.kind in "OS" else ids


def _flat(y: Any) -> np.ndarray:
    return np.asarray(y, object).ravel()


def _is_text(label: Any) -> bool:
    return isinstance(label, str | bytes)
