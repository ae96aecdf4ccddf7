"""One writer per folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedro_flwr._util.files import StorageError
from fedro_flwr._util.locks import held
from fedro_flwr.errors import UsageError
from fedro_flwr.store.layout import LOCK


class Busy(UsageError):
    """Another command holds the folder."""


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Create `folder` and hold it."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(held(folder / LOCK, patience))
        except TimeoutError:
            raise Busy(f"{folder} is in use by another command; wait, or change out=") from None
        except OSError as error:
            raise StorageError(folder, error) from error
        yield
