"""Decoded images on disk, so that each data set is decoded once however many runs start."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fedro_flwr._util import trees
from fedro_flwr._util.files import cache_folder, write_atomically
from fedro_flwr._util.locks import held
from fedro_flwr.data.images.inputs import ImageInputs
from fedro_flwr.data.preparation import Records
from fedro_flwr.errors import UsageError

_VERSION = 6  # Raise this when decoding changes, so that old entries are no longer found.


def cached(key: str, decode: Callable[[], Records]) -> Records:
    """Load the entry for `key`. If it is missing or damaged, one process makes it; others wait."""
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
            write_atomically(file, trees.save(images._asdict() | {"inputs": vars(images.inputs)}))
        return images


def _read(file: Path) -> Records | None:
    with suppress(OSError, trees.DamagedError):
        fields = trees.load(file.read_bytes())
        fields |= {name: tuple(fields[name]) for name in ("classes", "notes", "clients")}
        return Records(**fields | {"inputs": ImageInputs(**fields["inputs"])})
    return None
