"""The built-in data sets. Each takes `data.root` and its options."""

import re
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import distribution
from io import StringIO
from pathlib import Path
from zlib import crc32

import numpy as np

from fedro_flwr._util.files import cache_folder
from fedro_flwr.data import files as tree
from fedro_flwr.data.images.cache import cached
from fedro_flwr.data.images.decoded import Images, shrunk, with_test_split
from fedro_flwr.data.images.folders import read_folders
from fedro_flwr.data.images.official import Arrays, read_cifar, read_idx
from fedro_flwr.errors import UsageError, whole

_DIGITS = tuple("0123456789")


def digits(root: Path | None, augment: bool = False) -> Images:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 pixels."""
    # Importing scikit-learn would take longer than a whole run.
    file = Path(
        str(distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz"))
    )
    table = np.loadtxt(file, np.uint8, delimiter=",")
    return with_test_split(table[:, :-1].reshape(-1, 8, 8, 1), table[:, -1].astype(int), _DIGITS)


def cifar10(root: Path | None, augment: bool = True, size: int = 32) -> Images:
    classes = "airplane automobile bird cat deer dog frog horse ship truck"
    places = "batches-py", "batches-bin", "python.tar.gz", "binary.tar.gz"
    source = _Published("CIFAR10", read_cifar, 32, tuple(f"cifar-10-{end}" for end in places))
    return shrunk(source.load(root, tuple(classes.split())), size)


def fashion_mnist(root: Path | None, augment: bool = False, size: int = 28) -> Images:
    classes = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot"
    source = _Published("FashionMNIST", read_idx, 28, ("FashionMNIST", "fashion-mnist"))
    return shrunk(source.load(root, tuple(classes.split())), size)


def mnist(root: Path | None, augment: bool = False, size: int = 28) -> Images:
    return shrunk(_Published("MNIST", read_idx, 28, ("MNIST", "mnist")).load(root, _DIGITS), size)


def folder(
    root: Path,
    augment: bool = False,
    size: int = 32,
    splits: list[str] | None = None,
    contents: str = "",
) -> Images:
    """A user's images. `contents` is filled in for them, so that other images are another run."""
    if splits is not None and (not isinstance(splits, list) or len(splits) > 2):
        raise UsageError("data.splits must be [TRAIN,TEST], [TRAIN] or [], with folders' names")
    names = splits and [*map(str, splits)]
    key = f"folder-{whole('data.size', size, 1, most=1024)}-{crc32(repr(names).encode()):x}"
    key += f"-{tree.fingerprint(root, times=True)}"
    return cached(key, lambda: read_folders(tree.read_tree(root), size, names))


DATA: dict[str, Callable[..., Images]] = {
    f.__name__: f for f in (digits, cifar10, fashion_mnist, mnist, folder)
}


@dataclass(frozen=True)
class _Published:
    name: str  # of torchvision's class
    read: Callable[[tree.Tree], Arrays | None]
    size: int
    places: tuple[str, ...]  # where it lies in a folder that may hold other data sets too

    def load(self, root: Path | None, classes: tuple[str, ...]) -> Images:
        if root is None:
            return cached(self.name, lambda: self._decode(self._download(), classes))
        copy = self._locate(root)
        key = f"{self.name}-{tree.fingerprint(copy, times=True)}"
        return cached(key, lambda: self._decode(copy, classes))

    def _locate(self, root: Path) -> Path:
        return next((root / place for place in self.places if (root / place).exists()), root)

    def _decode(self, copy: Path, classes: tuple[str, ...]) -> Images:
        # The MNISTs' files have the same names, so only their folders tell them apart.
        others = {"mnist", "fashionmnist", "kmnist", "emnist", "qmnist"} - {self.name.lower()}
        files = {
            parts: read
            for parts, read in tree.read_tree(copy).items()
            if others.isdisjoint(re.sub("[-_]", "", part.lower()) for part in parts)
        }
        if arrays := self.read(files):
            return Images(*arrays, classes)
        try:
            return read_folders(files, self.size)
        except UsageError as error:
            raise UsageError(f"{copy} has none of {self.name}'s official files; {error}") from error

    def _download(self) -> Path:
        from torchvision import datasets

        root = cache_folder() / "downloads"
        try:
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                getattr(datasets, self.name)(root, download=True)
        except (OSError, EOFError, RuntimeError) as error:
            raise UsageError(
                f"could not download {self.name} ({' '.join(str(error).split())[:200]}). "
                "Use a local copy with data.root=PATH: the official files, or a folder per class"
            ) from error
        return self._locate(root)
