"""Sends a run's rounds to its tracker from a thread, so that no tracker can hold up the run."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from secrets import token_hex
from threading import Thread
from types import ModuleType
from typing import Any

from fedro_flwr._util.files import remove, write_atomically
from fedro_flwr._util.words import printable
from fedro_flwr.store.layout import SWEEP, Row
from fedro_flwr.store.trackers import TRACKERS, Curve, TensorBoard

ID = "tracker_id.txt"
PATIENCE = 30.0  # The seconds that a run's end waits for its tracker.

_SECRET = re.compile(r"(token|secret|password|credentials?|(api|access|secret)_?key)$", re.I)
_failures: dict[tuple[str, Path], str] = {}  # The first one of each tracker, by run or sweep.


class Tracking:
    """One run's link to the tracker of this name. Any failure is a warning, given once."""

    def __init__(self, name: str, run: Path, settings: Mapping[str, Any]) -> None:
        run = run.resolve()
        sweep = run.parent if (run.parent / SWEEP).exists() else None
        self._name, self._scope = name, (name, sweep or run)
        self._queue: SimpleQueue[Sequence[Row] | str] = SimpleQueue()  # A status ends the queue.
        self._thread: Thread | None = None
        try:
            for variable, value in TRACKERS[name].switches.items():
                os.environ.setdefault(variable, value)
            library = import_module(TRACKERS[name].module)
            curve = Curve(run, _id(run), sweep.name if sweep else None, _without_secrets(settings))
        except Exception as error:
            self._warn(f"{type(error).__name__}: {error}")
        else:
            self._thread = Thread(target=self._send, args=(library, curve), daemon=True)
            self._thread.start()

    def add(self, rows: Sequence[Row]) -> None:
        self._queue.put(rows)

    def close(self, status: str) -> None:
        """Wait for the last rows to be sent. After a failure, a sweep's other cells wait less."""
        if thread := self._thread:
            self._thread = None
            self._queue.put(status)
            thread.join(PATIENCE / 10 if self._scope in _failures else PATIENCE)
            if thread.is_alive():
                self._warn(f"it was still busy after {PATIENCE:g} s")

    def _send(self, library: ModuleType, curve: Curve) -> None:
        try:
            tracker = TRACKERS[self._name](library, curve)
            rows: list[Row] = []
            while not isinstance(item := self._queue.get(), str):
                rows += item
                if self._queue.empty():  # Rows that came during the last call are sent together.
                    tracker.add(rows)
                    rows = []
            tracker.add(rows)
            tracker.close(item)
        except Exception as error:
            self._warn(f"{type(error).__name__}: {error}")

    def _warn(self, cause: str) -> None:
        if _failures.setdefault(self._scope, cause) is cause:  # This is one step among threads.
            line = printable(" ".join(cause.split())[:300])
            print(
                f"warning: log={self._name} failed, so it may lack rounds; rounds.csv has them "
                f"all ({line})",
                file=sys.stderr,
            )


def discard(run: Path) -> None:
    """Make the folder's next run begin a new curve."""
    remove(run, [ID])
    TensorBoard.discard(run)


def _id(run: Path) -> str:
    file = run / ID
    if not file.exists() or not re.fullmatch(rb"[0-9a-f]{16}", file.read_bytes().strip()):
        write_atomically(file, token_hex(8) + "\n")
    return file.read_text().strip()


def _without_secrets(value: Any) -> Any:
    """An option of a user's own part may be a credential, as in `model.hf_token`."""
    if isinstance(value, Mapping):
        return {k: _without_secrets(v) for k, v in value.items() if not _SECRET.search(str(k))}
    return [*map(_without_secrets, value)] if isinstance(value, list | tuple) else value
