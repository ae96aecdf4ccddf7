"""The built-in data sets. Each takes `data.root` and its options."""

import re
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import distribution
from io import StringIO
from pathlib import Path
from zlib import crc32

import numpy as np

from fedro_flwr._util.files import cache_folder
from fedro_flwr.data import files as tree
from fedro_flwr.data.images.cache import cached
from fedro_flwr.data.images.decoded import image_records, shrunk
from fedro_flwr.data.images.folders import read_folders
from fedro_flwr.data.images.official import read_cifar, read_idx
from fedro_flwr.data.preparation import Records
from fedro_flwr.errors import UsageError, whole

_DIGITS = tuple("0123456789")
# The names under which a data set may lie in a folder that holds other data sets too.
_PLACES = {
    "CIFAR10": [
        f"cifar-10-{end}" for end in ("batches-py", "batches-bin", "python.tar.gz", "binary.tar.gz")
    ],
    "FashionMNIST": ["FashionMNIST", "fashion-mnist"],
    "MNIST": ["MNIST", "mnist"],
}


def digits(root: Path | None, augment: bool = False) -> Records:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 pixels."""
    # Importing scikit-learn would take longer than a whole run.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), np.uint8, delimiter=",")
    x, y = table[:, :-1].reshape(-1, 8, 8, 1), table[:, -1].astype(int)
    return image_records(x, y, None, _DIGITS, {})


def cifar10(root: Path | None, augment: bool = True, size: int = 32) -> Records:
    classes = "airplane automobile bird cat deer dog frog horse ship truck"
    return shrunk(_published("CIFAR10", root, tuple(classes.split())), size)


def fashion_mnist(root: Path | None, augment: bool = False, size: int = 28) -> Records:
    classes = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot"
    return shrunk(_published("FashionMNIST", root, tuple(classes.split())), size)


def mnist(root: Path | None, augment: bool = False, size: int = 28) -> Records:
    return shrunk(_published("MNIST", root, _DIGITS), size)


def folder(
    root: Path,
    augment: bool = False,
    size: int = 32,
    splits: list[str] | None = None,
    contents: str = "",
) -> Records:
    """Read a user's images. `contents` is their digest, which makes other images another run."""
    if splits is not None and (not isinstance(splits, list) or len(splits) > 2):
        raise UsageError("data.splits must be [TRAIN,TEST], [TRAIN] or [], with folders' names")
    names = splits and [*map(str, splits)]
    key = f"folder-{whole('data.size', size, 1, most=1024)}-{crc32(repr(names).encode()):x}"
    key += f"-{tree.fingerprint(root, times=True)}"
    return cached(key, lambda: read_folders(tree.read_tree(root), size, names))


DATA: dict[str, Callable[..., Records]] = {
    f.__name__: f for f in (digits, cifar10, fashion_mnist, mnist, folder)
}


def _published(name: str, root: Path | None, classes: tuple[str, ...]) -> Records:
    """Load a local copy, or else a download. `name` is the data set's class in torchvision."""
    if root is None:
        return cached(name, lambda: _decode(name, _locate(name, _download(name)), classes))
    copy = _locate(name, root)
    key = f"{name}-{tree.fingerprint(copy, times=True)}"
    return cached(key, lambda: _decode(name, copy, classes))


def _locate(name: str, root: Path) -> Path:
    return next((root / place for place in _PLACES[name] if (root / place).exists()), root)


def _decode(name: str, copy: Path, classes: tuple[str, ...]) -> Records:
    # The MNISTs' files have the same names, so only their folders tell them apart.
    others = {"mnist", "fashionmnist", "kmnist", "emnist", "qmnist"} - {name.lower()}
    files = {
        parts: read
        for parts, read in tree.read_tree(copy).items()
        if others.isdisjoint(re.sub("[-_]", "", part.lower()) for part in parts)
    }
    read_official, size = (read_cifar, 32) if name == "CIFAR10" else (read_idx, 28)
    if splits := read_official(files):
        with tree.damaged(copy):
            x, y = map(np.concatenate, zip(*splits, strict=True))
        return image_records(x, y, np.arange(len(y)) >= len(y) - len(splits[-1][1]), classes, {})
    try:
        return read_folders(files, size)
    except UsageError as error:
        raise UsageError(f"{copy} has none of {name}'s official files; {error}") from error


def _download(name: str) -> Path:
    from torchvision import datasets

    root = cache_folder() / "downloads"
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            getattr(datasets, name)(root, download=True)
    except (OSError, EOFError, RuntimeError) as error:
        raise UsageError(
            f"could not download {name} ({' '.join(str(error).split())[:200]}). "
            "Use a local copy with data.root=PATH: the official files, or a folder per class"
        ) from error
    return root
