"""A deployment's folder: the server's state, the ledger of its rounds, and the banned sites."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary, finalize

from fedro_flwr._util import trees
from fedro_flwr._util.files import StorageError, write_atomically
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.store.layout import CONFIG, LOCK, SWEEP, Damaged, check_format

FORMAT = 1  # a deployment's folder has a version of its own

STATE = "state.safetensors"
LEDGER = "ledger.jsonl"
BANNED = "banned.txt"

_MOST_BANNED_BYTES = 2**24
_BANNED_HEADER = "# One site a line, by name or id. The server reads this file before each round."


class _Lock:
    """This kind of lock is the process's, and closing any descriptor of its file frees it. So a
    program that builds its strategy again shares the one that it has.
    """

    held: ClassVar["WeakValueDictionary[tuple[int, int, int], _Lock]"] = WeakValueDictionary()

    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        finalize(self, os.close, descriptor)
        try:
            if hasattr(os, "lockf"):
                os.lockf(descriptor, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            raise UsageError(f"{file.parent} is in use by another server") from None

    @classmethod
    def on(cls, file: Path) -> "_Lock":
        if not file.exists():
            file.touch()
        key = os.getpid(), file.stat().st_dev, file.stat().st_ino
        return cls.held.get(key) or cls.held.setdefault(key, cls(file))


class DeploymentFolder:
    """Every method that writes raises StorageError if it cannot."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / CONFIG).exists() or (path / SWEEP).exists():
            raise UsageError(f"{path} holds a run or a sweep; give the strategy another folder")
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = _Lock.on(path / LOCK)
        except OSError as error:
            raise UsageError(f"cannot use folder={path}: {error.strerror}") from error
        self._comments = [_BANNED_HEADER]

    def load(self) -> dict[str, Tree] | None:
        """What `save` was last given. A state that cannot be read must never pass for none."""
        file = self.path / STATE
        try:
            return check_format(trees.load(file.read_bytes()), file, FORMAT)
        except FileNotFoundError:
            return None
        except (OSError, trees.DamagedError) as error:
            raise Damaged(file, error, "; restore it, or delete it to start over") from error

    def save(self, state: dict[str, Tree]) -> None:
        write_atomically(self.path / STATE, trees.pieces({"format": FORMAT, **state}))

    def append(self, entry: dict[str, Any]) -> None:
        """Add a line to the ledger. One that a crash cut short is ended first."""
        file, line = self.path / LEDGER, json.dumps({"format": FORMAT, **entry}).encode() + b"\n"
        try:
            with file.open("a+b") as ledger:
                ledger.seek(max(0, ledger.seek(0, os.SEEK_END) - 1))
                ledger.write(line if ledger.read(1) in (b"", b"\n") else b"\n" + line)
                ledger.flush()
                os.fsync(ledger.fileno())
        except OSError as error:
            raise StorageError(file, error) from error

    def read_bans(self) -> set[str] | None:
        """None if there is no such file."""
        file = self.path / BANNED
        try:
            if file.stat().st_size > _MOST_BANNED_BYTES:
                raise UsageError(f"{file} is larger than {_MOST_BANNED_BYTES:,} bytes")
            lines = [*map(str.strip, file.read_text("utf-8-sig").splitlines())]
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read {file} as UTF-8: {error}") from error
        self._comments = [line for line in lines if line.startswith("# ")]
        return {*lines} - {"", *self._comments}

    def write_bans(self, sites: Iterable[str]) -> None:
        lines = (f"{line}\n" for line in (*self._comments, *sorted(sites)))
        write_atomically(self.path / BANNED, "".join(lines))


def is_deployment(folder: Path) -> bool:
    return any((folder / name).exists() for name in (LEDGER, STATE, BANNED))


def read_ledger(folder: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Each line's number and entry, which is None if it is damaged. Rounds may repeat."""
    file = folder / LEDGER
    try:
        with suppress(FileNotFoundError), file.open("rb") as ledger:
            for number, line in enumerate(ledger, 1):
                try:
                    if line.strip():
                        yield number, check_format(json.loads(line), file, FORMAT)
                except (Damaged, json.JSONDecodeError, UnicodeError, RecursionError):
                    if line.endswith(b"\n"):  # or else it is still being written
                        yield number, None
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
