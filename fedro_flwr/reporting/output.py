"""Writing a report's files while a sweep, or another report, writes the same ones."""

from pathlib import Path

from fedro_flwr._util.files import SHARED, StorageError, write_atomically
from fedro_flwr._util.locks import held
from fedro_flwr.store.layout import REPORT_LOCK


def publish(folder: Path, name: str, content: bytes | str, mode: int = SHARED) -> Path:
    """Write one file. Writers take turns, since they would share its temporary file."""
    path = folder / name
    try:
        path.parent.mkdir(exist_ok=True)
        with held(folder / REPORT_LOCK):
            write_atomically(path, content, mode)
    except OSError as error:
        raise StorageError(path, error) from error
    return path
