"""Images in one folder per class, with or without train and test folders above those."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from fedro_flwr._util.words import count, listed
from fedro_flwr.data.files import Tree
from fedro_flwr.data.images.decoded import Images, with_test_split
from fedro_flwr.data.images.pictures import decode_all, suffixes
from fedro_flwr.errors import UsageError, unknown

_TRAIN = ["train(ing)?"]
_TEST = ["test(ing)?", "val", "valid", "validation", "eval(uation)?"]  # the first found is used


def read_folders(tree: Tree, size: int, splits: Sequence[str] | None = None) -> Images:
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
    train, test = (_below(pictures, splits[k : k + 1]) for k in (0, 1))
    train = train if splits else pictures

    classes = tuple(sorted({parts[0] for parts in train}))
    if len(classes) < 2:
        raise UsageError(
            "data.root must hold images in one folder per class, for two or more; a table is for "
            "data=table"
        )
    if strangers := sorted({parts[0] for parts in test} - set(classes)):
        raise UsageError(f"the test folder has classes that the training folder lacks: {strangers}")
    files, tops = [*train.items(), *test.items()], [*splits, "", ""]
    paths = (PurePath(tops[k >= len(train)], *parts) for k, (parts, _) in enumerate(files))
    x, ranges = decode_all({str(p): read for p, (_, read) in zip(paths, files, strict=True)}, size)
    labels = {name: label for label, name in enumerate(classes)}
    y, cut = np.array([labels[parts[0]] for parts, _ in files]), len(train)
    images = (
        Images(x[:cut], y[:cut], x[cut:], y[cut:], classes)
        if test
        else with_test_split(x, y, classes)
    )
    jpeg = any(parts[-1].lower().endswith((".jpg", ".jpeg")) for parts, _ in files)
    return images._replace(notes=_notes(tree, images), ranges=ranges, jpeg=jpeg)


def _unwrap(tree: Tree) -> Tree:
    """Step inside folders that merely hold the data set, and drop images that are in no class."""
    tree = {parts: read for parts, read in tree.items() if len(parts) > 1}
    if len({parts[0] for parts in tree}) == 1:
        return _unwrap({parts[1:]: read for parts, read in tree.items()})
    return tree


def _splits(inside: dict[str, set[str]]) -> list[str]:
    """Folders that hold the same subfolders may be splits or classes. Names must say which."""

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


def _below(tree: Tree, names: Sequence[str]) -> Tree:
    return {parts[1:]: read for parts, read in tree.items() if len(parts) > 2 and parts[0] in names}


def _notes(tree: Tree, images: Images) -> tuple[str, ...]:
    train, test = len(images.train_y), len(images.test_y)
    kinds = Counter(PurePath(parts[-1]).suffix.lower() or "without a suffix" for parts in tree)
    others = {kind: number for kind, number in kinds.items() if kind not in suffixes()}
    skipped = [f"{number:,} {kind}" for kind, number in others.items()]
    if unused := len(tree) - sum(others.values()) - train - test:
        skipped.append(f"{count(unused, 'image')} outside the classes' folders")
    read = f"Read {train:,} images to train on and {test:,} to test on: {listed(images.classes)}."
    return (read, *([f"Skipped files: {listed(skipped)}."] if skipped else []))
