"""Decoded images on disk, so that each data set is decoded once however many runs start."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fedro_flwr._util import trees
from fedro_flwr._util.files import cache_folder, write_atomically
from fedro_flwr._util.locks import held
from fedro_flwr.data.images.decoded import Images
from fedro_flwr.errors import UsageError

_VERSION = 5  # raise it when decoding changes: old entries are then simply not found


def cached(key: str, decode: Callable[[], Images]) -> Images:
    """The entry for `key`. Whoever finds it missing or damaged makes it, while the others wait."""
    file = cache_folder() / f"{key}-v{_VERSION}.safetensors"
    if images := _read(file):
        return images
    with ExitStack() as stack:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(held(file.with_suffix(".lock")))
        except OSError as error:
            cause = f"cannot use {file.parent} ({error.strerror})"
            raise UsageError(f"{cause}; set FEDRO_CACHE") from error
        if not (images := _read(file)):
            images = decode()
            write_atomically(file, trees.save(images))
        return images


def _read(file: Path) -> Images | None:
    with suppress(OSError, trees.DamagedError):
        a, b, c, d, classes, notes, *rest = trees.load(file.read_bytes())
        return Images(a, b, c, d, tuple(classes), tuple(notes), *rest)
    return None
