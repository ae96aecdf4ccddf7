"""From a data set's name to tensors on a device."""

import json
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from fedro_flwr.tasks.data.catalogue import DATA
from fedro_flwr.tasks.examples import Examples, Pixels, as_examples
from fedro_flwr.tasks.parameters import to_tensor


class Data(NamedTuple):
    train: Examples
    test: Examples
    classes: tuple[str, ...]  # their names, if the data give any


def load_data(part: Part, root: Path | None, device: torch.device) -> Data:
    """The process keeps the last two, so that an actor's cells load theirs once."""
    return _load(part.name, json.dumps(dict(part.options)), root, device)


@lru_cache(maxsize=2)
def _load(name: str, options: str, root: Path | None, device: torch.device) -> Data:
    part = Part(name, json.loads(options))
    train, test, classes = _users(part, root) if part.custom else _ours(part, root)
    if not len(test):
        raise UsageError(f"data={name} has too few examples to leave any for testing")
    return Data(train.to(device), test.to(device), classes)


def _ours(part: Part, root: Path | None) -> Data:
    read = DATA[part.name]
    images = read(root, **part.options)
    augment = part.options.get("augment", signature(read).parameters["augment"].default)
    pixels = Pixels(*_standardise(images.train_x), augment)
    train, test = (
        Examples(to_tensor(x).contiguous(), to_tensor(y).long(), pixels)
        for x, y in ((images.train_x, images.train_y), (images.test_x, images.test_y))
    )
    return Data(train, test, images.classes)


def _standardise(x: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and shift that give each channel mean 0 and variance 1, from exact counts."""
    channels = to_tensor(x).flatten(0, 2).unbind(1)
    counts = torch.stack([c.contiguous().bincount(minlength=256) for c in channels]).double()
    shares, values = counts / counts.sum(1, keepdim=True), torch.arange(256)
    mean = (shares * values).sum(1)
    deviation = (shares * (values - mean[:, None]) ** 2).sum(1).sqrt().clamp(min=1)
    return (1 / deviation).float(), (-mean / deviation).float()


def _users(part: Part, root: Path | None) -> Data:
    splits = part.resolve()(**part.arguments(), **({"root": root} if root else {}))
    if not isinstance(splits, tuple | list) or len(splits) != 2:
        raise UsageError(f"{part.name} must return (train, test), each (x, y) or a torch Dataset")
    train, test = map(as_examples, splits)
    return Data(train, test, classes=())
