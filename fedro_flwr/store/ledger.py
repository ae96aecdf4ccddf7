"""A server's ledger: a line of JSON for each round, and for each order that an operator gave."""

import getpass
import json
import math
import mmap
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from fedro_flwr._util.files import PRIVATE, StorageError, opener
from fedro_flwr.errors import UsageError
from fedro_flwr.store.layout import Damaged, check_format

FORMAT = 4  # A deployment's folder has a version of its own.
LEDGER = "ledger.jsonl"
LONGEST_REASON = 1000

Entry: TypeAlias = dict[str, Any]

_OPENING = 48  # A line names its kind within so many bytes.


def of_round(kind: str, record: Any) -> Entry:
    """The entry for a `RoundRecord`. Evaluations have their own entries."""
    keys = "round", "time", "fhat", "degraded", "kept", "undone", "alerts"
    about = {key: getattr(record, key) for key in keys}
    nodes = [
        {k: _finite(v) for k, v in vars(node).items() if k != "evaluation"}
        | {"metrics": {key: _plain(value) for key, value in node.metrics.items()}}
        for node in record.nodes.values()
    ]
    return {"kind": kind, **about, "shadow": record.shadow and vars(record.shadow), "nodes": nodes}


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the norm of an update that overflows."""
    return 1e308 if isinstance(value, float) and not math.isfinite(value) else value


def _plain(metric: Any) -> Any:
    """JSON's null stands for bytes, NaN and the infinities."""
    if isinstance(metric, list):
        return [*map(_plain, metric)]
    metric = metric.item() if isinstance(metric, np.generic) else metric
    is_finite = isinstance(metric, float) and math.isfinite(metric)
    return metric if is_finite or isinstance(metric, int | str) else None


def signature(why: str | None) -> Entry:
    """What the entry of an order says of when it was given, by whom, and why."""
    if not isinstance(why, str | None) or len(why or "") > LONGEST_REASON:
        raise UsageError(f"the reason must be text of at most {LONGEST_REASON:,} letters")
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # In a container, the user may have a number and no name.
        user = str(os.getuid())
    return {"time": time.time(), "user": user, "why": why}


def append(folder: Path, entry: Mapping[str, Any]) -> None:
    """Add a line in one write, after ending any line that a crash cut short."""
    line = json.dumps({"format": FORMAT, **entry}).encode() + b"\n"
    try:
        with open(folder / LEDGER, "a+b", opener=opener(PRIVATE)) as ledger:
            ledger.seek(max(0, ledger.seek(0, os.SEEK_END) - 1))
            ledger.write(line if ledger.read(1) in (b"", b"\n") else b"\n" + line)
            ledger.flush()
            os.fsync(ledger.fileno())
    except OSError as error:
        raise StorageError(folder / LEDGER, error) from error


def read_ledger(folder: Path) -> Iterator[tuple[int, Entry | None]]:
    """Each line's number and entry, which is None if it is damaged. Rounds may repeat."""
    with suppress(FileNotFoundError), _opened(folder) as ledger:
        for number, line in enumerate(ledger, 1):
            entry = _parsed(line, folder)
            # A line without an end is still being written.
            if entry or (line.strip() and line.endswith(b"\n")):
                yield number, entry


def latest_first(folder: Path, *kinds: str) -> Iterator[Entry]:
    """The good entries of these kinds, from the end. The latest are quick however long it is."""
    words = [json.dumps(kind).encode() for kind in kinds]
    with suppress(FileNotFoundError), _opened(folder) as ledger:
        if not (end := ledger.seek(0, os.SEEK_END)):
            return
        with mmap.mmap(ledger.fileno(), end, access=mmap.ACCESS_READ) as text:
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                if any(word in text[start : start + _OPENING] for word in words):
                    entry = _parsed(text[start:end], folder)
                    if entry and entry.get("kind") in kinds:
                        yield entry
                end = start


def latest_step(folder: Path) -> Entry:
    """The latest round of training or rollback. It is empty if there is none."""
    return next(latest_first(folder, "train", "rollback"), {})


@contextmanager
def _opened(folder: Path) -> Iterator[BinaryIO]:
    try:
        with (folder / LEDGER).open("rb") as ledger:
            yield ledger
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {folder / LEDGER}: {error.strerror}") from error


def _parsed(line: bytes, folder: Path) -> Entry | None:
    try:
        return check_format(json.loads(line), folder / LEDGER, FORMAT)
    except (Damaged, json.JSONDecodeError, UnicodeError, RecursionError):
        return None
