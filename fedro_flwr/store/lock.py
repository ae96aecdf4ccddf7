"""One writer per folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedro_flwr._util.files import StorageError
from fedro_flwr.errors import UsageError
from fedro_flwr.store.layout import LOCK


class Busy(UsageError):
    """Another command holds the folder."""


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Create `folder` and hold it. The system frees the lock however the process ends."""
    lock = FileLock(folder / LOCK, timeout=patience, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Busy(f"{folder} is in use by another command; wait, or change out=") from None
    except OSError as error:
        raise StorageError(folder, error) from error
    try:
        yield
    finally:
        lock.release()
