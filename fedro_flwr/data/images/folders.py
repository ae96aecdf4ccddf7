"""Images in one folder per class, with or without train and test folders above those."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from fedro_flwr._util.words import count, listed
from fedro_flwr.data.files import Tree
from fedro_flwr.data.images.decoded import image_records
from fedro_flwr.data.images.pictures import decode_all, suffixes
from fedro_flwr.data.preparation import Records
from fedro_flwr.errors import UsageError, unknown

_TRAIN = ["train(ing)?"]
_TEST = ["test(ing)?", "val", "valid", "validation", "eval(uation)?"]  # The first match wins.


def read_folders(tree: Tree, size: int, splits: Sequence[str] | None = None) -> Records:
    """Every image is scaled and cropped to `size`. `splits` name the training and test folder."""
    pictures = _unwrap({p: read for p, read in tree.items() if p[-1].lower().endswith(suffixes())})
    # Unpacking an archive into a folder of its name gives train/train/cat.
    pictures = {p[p[0] == p[1] and len(p) > 3 :]: read for p, read in pictures.items()}
    inside: dict[str, set[str]] = {parts[0]: set() for parts in pictures}
    for parts in pictures:
        inside[parts[0]] |= {*parts[1:-1][:1]}
    splits = _splits(inside) if splits is None else splits
    if absent := {*splits} - inside.keys():
        raise unknown("folder", min(absent), inside)
    if splits:
        pictures = {p: read for p, read in pictures.items() if len(p) > 2 and p[0] in splits}
    names = np.array([parts[1 if splits else 0] for parts in pictures])
    test = np.array([parts[0] in splits[1:] for parts in pictures], bool)

    classes = tuple(np.unique(names[~test]).tolist())
    if len(classes) < 2:
        raise UsageError(
            "data.root must hold images in one folder per class, for two or more; a table is for "
            "data=table"
        )
    if strangers := np.setdiff1d(names, classes).tolist():
        raise UsageError(f"the test folder has classes that the training folder lacks: {strangers}")
    x, ranges = decode_all(((str(PurePath(*p)), read()) for p, read in pictures.items()), size)
    y = np.searchsorted(classes, names)
    images = image_records(x, y, test if test.any() else None, classes, ranges)
    jpeg = any(parts[-1].lower().endswith((".jpg", ".jpeg")) for parts in pictures)
    return images._replace(notes=_notes(tree, images), jpeg=jpeg)


def _unwrap(tree: Tree) -> Tree:
    """Step inside folders that merely hold the data set, and drop images that are in no class."""
    tree = {parts: read for parts, read in tree.items() if len(parts) > 1}
    if len({parts[0] for parts in tree}) == 1:
        return _unwrap({parts[1:]: read for parts, read in tree.items()})
    return tree


def _splits(inside: dict[str, set[str]]) -> list[str]:
    """Pick the training and test folders by name, or none if the top folders are classes."""

    def named(patterns: list[str]) -> list[str]:
        for pattern in patterns:
            word = re.compile(f"(?<![a-z]){pattern}(set|data|images)?(?![a-z])")
            if found := [name for name in inside if inside[name] and word.search(name.lower())]:
                return found
        return []

    train, test = named(_TRAIN), named(_TEST)
    alike = any(len(inside[a] & inside[b]) > 1 for a in inside for b in inside if a < b)
    exact = [name for name in train if re.fullmatch(_TRAIN[0], name.lower())]
    if len(train) == 1 and len(test) <= 1 and (exact or (alike and test)):
        return [*train, *test]
    if alike or train:
        raise UsageError(
            f"are {listed([*inside])} classes, or parts of the data set? Name the parts with "
            "'data.splits=[TRAIN,TEST]', or say 'data.splits=[]' if they are classes"
        )
    return []


def _notes(tree: Tree, images: Records) -> tuple[str, ...]:
    train, test = np.sum(~images.test), np.sum(images.test)
    kinds = Counter(PurePath(parts[-1]).suffix.lower() or "without a suffix" for parts in tree)
    others = {kind: number for kind, number in kinds.items() if kind not in suffixes()}
    skipped = [f"{number:,} {kind}" for kind, number in others.items()]
    if unused := len(tree) - sum(others.values()) - train - test:
        skipped.append(f"{count(unused, 'image')} outside the classes' folders")
    read = f"Read {train:,} images to train on and {test:,} to test on: {listed(images.classes)}."
    return (read, *([f"Skipped files: {listed(skipped)}."] if skipped else []))
