"""A lock between processes that does not outlive its holder, on any file system."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event, Thread
from warnings import catch_warnings

from filelock import FileLock, SoftFileLock

LEASE = 120.0  # A lease's seconds, which allow for clocks that differ and for cached files.

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextmanager
def held(file: Path, patience: float = -1) -> Iterator[None]:
    """Hold the lock, or raise TimeoutError after `patience` seconds. It ends with the process."""
    lock = FileLock(file, timeout=patience, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        with nullcontext() if lock.is_locked else _leased(Path(f"{file}.lease"), patience):
            yield
    finally:
        lock.release()


@contextmanager
def _leased(file: Path, patience: float) -> Iterator[None]:
    """A lock for systems that have none: a file that expires unless its holder renews it."""
    done = Event()

    def renew() -> None:
        while not done.wait(LEASE / 8):
            with suppress(OSError):
                os.utime(file)

    # filelock warns that a lock may expire under its holder, but renewing prevents that. Its own
    # lease would make each newcomer wait to see a renewal.
    with catch_warnings(action="ignore"):
        lock = SoftFileLock(file, timeout=patience, thread_local=False, lifetime=LEASE)
    with lock:
        Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()
