"""A deployment's folder: the server's state, the ledger of its rounds, and the banned sites."""

import gc
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.files import PRIVATE, StorageError, opener, write_atomically
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.store import history
from fedro_flwr.store.layout import CONFIG, LOCK, PAGE, REPORT_LOCK, SWEEP, Damaged, check_format

FORMAT = 4  # A deployment's folder has a version of its own.

STATE = "state.safetensors"
LEDGER = "ledger.jsonl"
BANNED = "banned.txt"

ABOUT = "federation.json"
_OURS = {STATE, LEDGER, BANNED, ABOUT, PAGE}
_MOST_BANNED_BYTES = 2**24
_REMEDY = "delete it, and the server goes on from the newest good round that is saved"
_BANNED_HEADER = "# One site a line, by name or id. The server reads this file before each round."


class Saved(NamedTuple):
    """All that a restart needs."""

    server: dict[str, Tree]  # The fields of the server's `State`.
    rule: str
    fhat: int | None
    fhat_given: int | None  # The f̂ that the program gave, before any was assigned.
    other_rules: dict[str, Tree]  # The memories of rules that ran here before, by name.
    banned: list[str]
    listed: list[str]  # The sites in the file of bans, when the server last read or wrote it.
    inner: Tree
    # A rollback's line of the ledger, until training goes on.
    rollback: dict[str, float] | None = None

    def under(self, rule: str, fhat: int | None) -> "Saved":
        """The state for this rule and f̂. An assigned f̂ holds while both stay the same."""
        if (rule, fhat) == (self.rule, self.fhat_given):
            return self
        memories = self.other_rules | {self.rule: {k: self.server[k] for k in ("rule", "apart")}}
        server = self.server | memories.pop(rule, {"rule": None, "apart": {}})
        return self._replace(
            server=server, rule=rule, fhat=fhat, fhat_given=fhat, other_rules=memories
        )


class About(NamedTuple):
    """Whose folder it is. No rollback changes this."""

    app: str | None  # The app's publisher and name, if it ran under a SuperLink.
    names: dict[str, str]  # The sites' names, by their nodes' ids.
    vouched: list[str]


class DeploymentFolder:
    """A server's folder. Its files are private, since a client's error may quote its data.

    Every method that writes raises StorageError if it cannot.
    """

    def __init__(self, given: str | os.PathLike[str], keep: int | None = None) -> None:
        if not isinstance(given, str | os.PathLike):
            raise UsageError(f"folder must be a path, not {given!r}")
        path = Path(given).expanduser().absolute()
        if (path / CONFIG).exists() or (path / SWEEP).exists():
            raise UsageError(f"{path} holds a run or a sweep; give the strategy another folder")
        self.path, self._keep, self._comments = path, keep, [_BANNED_HEADER]
        self._round = 0  # The round of the state on disk.
        self._lock: ExitStack | None = None

    @property
    def is_open(self) -> bool:
        return self._lock is not None

    def open(self) -> None:
        """Make the folder, and hold it until `close` or the end of the process."""
        from fedro_flwr._util.locks import held  # A server that stores nothing needs no filelock.

        lock = ExitStack()
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            try:
                lock.enter_context(held(self.path / LOCK, patience=0))
            except TimeoutError:
                gc.collect()  # The holder may be a strategy that the program has dropped.
                lock.enter_context(held(self.path / LOCK, patience=0))
            self._lock = lock
        except TimeoutError:
            raise UsageError(
                f"{self.path} is in use by another server; if that is a strategy in this program, "
                "call its close()"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot use folder={self.path}: {error.strerror}") from error
        with suppress(PermissionError):  # Another user may own the folder, and share it.
            names = {file.name for file in self.path.iterdir()}
            for name in names & _OURS:
                (self.path / name).chmod(PRIVATE)
            locks = LOCK, f"{LOCK}.lease", REPORT_LOCK
            if names <= {*_OURS, history.ROUNDS, *locks}:  # The folder has no other use.
                self.path.chmod(0o700)

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def recover(self) -> Saved | None:
        """The newest good round that no rollback has undone, for when the state is gone.

        A damaged round is set aside under another name.
        """
        rounds, newest = history.saved_rounds(self.path), math.inf
        for _, entry in read_ledger(self.path) if rounds else ():
            if entry and entry.get("kind") in ("train", "rollback"):
                newest = entry["round"] if entry["kind"] == "rollback" else math.inf
        damaged = []
        for t in (t for t in reversed(rounds) if t <= newest):
            try:
                saved = self.load(t)
            except Damaged:
                damaged.append(t)
            else:
                history.set_aside(self.path, damaged)
                self._round = t
                return saved
        if rounds:
            raise UsageError(
                f"{self.path} has no state, and no good round to go on from; restore it from a "
                "backup, or give the strategy another folder"
            )
        return None

    def read_about(self) -> About:
        """Before format 4, only the ledger had the sites' names."""
        file = self.path / ABOUT
        try:
            about = check_format(json.loads(file.read_bytes()), file, FORMAT)
            names = {str(node): str(name) for node, name in about["names"].items()}
            return About(about["app"], names, [*map(str, about["vouched"])])
        except FileNotFoundError:
            nodes = (
                x for _, entry in read_ledger(self.path) if entry for x in entry.get("nodes", ())
            )
            names = {x["id"]: x["name"] for x in nodes if x["id"] not in (None, x["name"])}
            return About(None, names, [])
        except (
            OSError,
            json.JSONDecodeError,
            UnicodeError,
            KeyError,
            TypeError,
            AttributeError,
        ) as error:
            raise Damaged(file, error, "; delete it, and give the strategy its names=") from error

    def write_about(self, about: About) -> None:
        content = json.dumps({"format": FORMAT, **about._asdict()}, indent=1)
        write_atomically(self.path / ABOUT, content + "\n", PRIVATE)

    def load(self, t: int | None = None) -> Saved | None:
        """The latest state, or that of round t. A damaged state must never pass for none."""
        file = self.path / STATE if t is None else history.file_of(self.path, t)
        try:
            saved = check_format(trees.load(file.read_bytes()), file, FORMAT)
        except FileNotFoundError:
            if t is None:
                self._round = 0
            return None
        except (OSError, trees.DamagedError) as error:
            remedy = _REMEDY if t is None else "take another round"
            raise Damaged(file, error, f"; {remedy}") from error
        if saved.pop("format") == 1:
            saved |= {"listed": saved["banned"], "fhat_given": saved["fhat"], "other_rules": {}}
        if t is None:
            self._round = saved["server"]["round"]
        elif t != saved["server"]["round"]:  # Copying onto the state also changes its link.
            raise Damaged(
                file, f"it holds round {saved['server']['round']}", "; take another round"
            )
        return Saved(**saved)

    def save(self, saved: Saved) -> None:
        """Replacing the state is the one step that counts. `complete` must follow."""
        if not saved.rollback:  # Later rounds stay after a rollback, so that it can be undone.
            history.drop_from(self.path, min(saved.server["round"], self._round + 1))
        content = trees.pieces({"format": FORMAT, **saved._asdict()})
        write_atomically(self.path / STATE, content, PRIVATE)
        self._round = saved.server["round"]

    def complete(self, saved: Saved, thin: bool) -> None:
        """Do the writing that follows `save`. It is safe to repeat, as after a restart."""
        if saved.rollback:
            self._append({"kind": "rollback", **saved.rollback})
            return
        history.add(self.path / STATE, saved.server["round"])
        if thin:
            size = sum(x.nbytes for x in saved.server["model"].values())
            history.thin(self.path / STATE, self._keep, size)

    def append(self, kind: str, record: Any) -> None:
        """Add a `RoundRecord` to the ledger. Evaluations have their own lines."""
        keys = "round", "time", "fhat", "degraded", "kept", "undone", "alerts"
        about = {key: getattr(record, key) for key in keys}
        nodes = [
            {k: _finite(v) for k, v in vars(node).items() if k != "evaluation"}
            | {"metrics": {key: _plain(value) for key, value in node.metrics.items()}}
            for node in record.nodes.values()
        ]
        shadow = record.shadow and vars(record.shadow)
        self._append({"kind": kind, **about, "shadow": shadow, "nodes": nodes})

    def _append(self, entry: Mapping[str, Any]) -> None:
        """Add a line to the ledger, after ending any line that a crash cut short."""
        line = json.dumps({"format": FORMAT, **entry}).encode() + b"\n"
        try:
            with open(self.path / LEDGER, "a+b", opener=opener(PRIVATE)) as ledger:
                ledger.seek(max(0, ledger.seek(0, os.SEEK_END) - 1))
                ledger.write(line if ledger.read(1) in (b"", b"\n") else b"\n" + line)
                ledger.flush()
                os.fsync(ledger.fileno())
        except OSError as error:
            raise StorageError(self.path / LEDGER, error) from error

    def read_bans(self) -> set[str] | None:
        """The listed sites, or None if the file is gone or empty, as after a full disk."""
        file = self.path / BANNED
        try:
            if file.stat().st_size > _MOST_BANNED_BYTES:
                raise UsageError(f"{file} is larger than {_MOST_BANNED_BYTES:,} bytes")
            lines = [*map(str.strip, file.read_text("utf-8-sig").splitlines())]
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read {file} as UTF-8: {error}") from error
        if not any(line.strip("\0") for line in lines):
            return None
        self._comments = [line for line in lines if line.startswith("# ")] or [_BANNED_HEADER]
        return {*lines} - {"", *self._comments}

    def write_bans(self, sites: Iterable[str]) -> None:
        """On a full disk, the file's last block usually still has room for a new ban."""
        file, sites = self.path / BANNED, sorted(sites)
        try:
            write_atomically(file, "".join(f"{x}\n" for x in (*self._comments, *sites)), PRIVATE)
        except StorageError:
            listed = self.read_bans() or set()
            with suppress(OSError), open(file, "ab", opener=opener(PRIVATE)) as bans:
                bans.write("".join(f"\n{x}\n" for x in sites if x not in listed).encode())
            raise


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


def rescue(model: Mapping[str, np.ndarray]) -> Path:
    """Save a model that would otherwise be lost, in a new temporary file that is its owner's."""
    with NamedTemporaryFile(prefix="fedro-model-", suffix=".npz", delete=False) as file:
        np.savez(file, **model)  # type: ignore[arg-type]
    return Path(file.name)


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
                    if line.endswith(b"\n"):  # A line without an end is still being written.
                        yield number, None
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
