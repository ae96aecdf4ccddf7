"""Images in one folder per class, with or without train and test folders above those."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from fedro_flwr.errors import UsageError
from fedro_flwr.tasks.data.images import Images, with_test_split
from fedro_flwr.tasks.data.tree import Tree

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # the first that exists is used


def read_folders(tree: Tree, size: int) -> Images:
    """Every image is scaled and cropped to `size`. They are all grey, or else all colour."""
    tree = {parts: read for parts, read in tree.items() if parts[-1].lower().endswith(SUFFIXES)}
    tree = _unwrap(tree)
    train, test = _below(tree, _TRAIN), _below(tree, _TEST)
    if not train:
        train, test = tree, {}
    classes = tuple(sorted({parts[0] for parts in train}))
    if len(classes) < 2:
        raise UsageError("data.root must hold images in one folder per class, for two or more")
    if strangers := sorted({parts[0] for parts in test} - set(classes)):
        raise UsageError(f"the test folder has classes that the training folder lacks: {strangers}")

    files = [*train.items(), *test.items()]
    x = np.stack([_decode(read(), "/".join(parts), size) for parts, read in files])
    if all((image == image[..., :1]).all() for image in x):
        x = x[..., :1].copy()
    labels = {name: label for label, name in enumerate(classes)}
    y = np.array([labels[parts[0]] for parts, _ in files])
    if not test:
        return with_test_split(x, y, classes)
    return Images(x[: len(train)], y[: len(train)], x[len(train) :], y[len(train) :], classes)


def _unwrap(tree: Tree) -> Tree:
    """Step inside folders that merely hold the data set, and drop images that are in no class."""
    tree = {parts: read for parts, read in tree.items() if len(parts) > 1}
    if len({parts[0] for parts in tree}) == 1:
        return _unwrap({parts[1:]: read for parts, read in tree.items()})
    return tree


def _below(tree: Tree, names: tuple[str, ...]) -> Tree:
    for name in names:
        if found := {p[1:]: r for p, r in tree.items() if len(p) > 2 and p[0].lower() == name}:
            return found
    return {}


def _decode(data: bytes, name: str, size: int) -> np.ndarray:
    try:
        image = ImageOps.exif_transpose(Image.open(BytesIO(data)))
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip, not scale
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{name} is not a readable image; repair or remove it") from error
    return np.asarray(image if image.size == (size, size) else ImageOps.fit(image, (size, size)))
