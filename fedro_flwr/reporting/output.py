"""Writing a report's files while a sweep, or another report, writes the same ones."""

from pathlib import Path

from filelock import FileLock

from fedro_flwr._util.files import StorageError, write_atomically

LOCK = ".report.lock"


def publish(folder: Path, name: str, content: bytes | str) -> Path:
    """Writers take turns, since they would share the temporary file."""
    path = folder / name
    try:
        path.parent.mkdir(exist_ok=True)
        with FileLock(folder / LOCK):
            write_atomically(path, content)
    except OSError as error:
        raise StorageError(path, error) from error
    return path
