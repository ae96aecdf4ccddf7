"""Writing files so that a crash or a full disk leaves the old contents whole."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fedro_flwr.errors import UsageError

SHARED, PRIVATE = 0o666, 0o600  # A new file's permissions, before the umask.


class StorageError(UsageError):
    """A file could not be written."""

    def __init__(self, path: Path, cause: OSError) -> None:
        self.problem = f"cannot write {path}: {cause.strerror or cause}"
        super().__init__(
            f"{self.problem}. Nothing saved earlier was harmed: "
            "put that right and run the same command again"
        )
        self._arguments = path, cause

    def __reduce__(self) -> tuple[type, tuple[Path, OSError]]:
        return type(self), self._arguments  # Pickling lets the error leave a Ray actor.


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FEDRO_CACHE") or shared / "fedro-flwr")


def opener(mode: int) -> Callable[[str, int], int]:
    """An opener for `open`, so that a new file never has wider permissions than `mode`."""
    return lambda name, flags: os.open(name, flags, mode)


def write_atomically(
    path: Path, content: bytes | str | Sequence[bytes | memoryview], mode: int = SHARED
) -> None:
    """Replace `path` in one step. A temporary file left by a killed writer is replaced."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        if partial.is_file():  # A leftover file may have wider permissions.
            partial.unlink()
        with open(partial, "wb", opener=opener(mode)) as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise StorageError(path, error) from error


def remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        try:
            (folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(folder / name, error) from error
