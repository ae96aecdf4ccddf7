"""A deployment's folder: the server's state and its earlier rounds, and whose folder it is."""

import gc
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np

from fedro_flwr._util import trees
from fedro_flwr._util.files import PRIVATE, write_atomically
from fedro_flwr._util.trees import Tree
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.store import history, ledger
from fedro_flwr.store.layout import CONFIG, LOCK, PAGE, REPORT_LOCK, SWEEP, Damaged, check_format
from fedro_flwr.store.ledger import FORMAT, LEDGER, Entry, read_ledger
from fedro_flwr.store.site_files import BANNED, EDIT_LOCK, VOUCHED

STATE = "state.safetensors"
ABOUT = "federation.json"

_OURS = {STATE, LEDGER, BANNED.file, VOUCHED.file, ABOUT, PAGE}
_REMEDY = "delete it, and the server goes on from the newest good round that is saved"


class InUse(UsageError):
    """A server holds the folder."""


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
    rollback: Entry | None = None  # A rollback's line of the ledger, until training goes on.
    before_alerts: Sequence[int] = []  # The rounds that are kept because an alert followed them.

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
        self.path, self._keep = path, keep
        self.round: int | None = None  # The round of the state on disk, if there is one.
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
            raise InUse(
                f"{self.path} is in use by another server; if that is a strategy in this program, "
                "call its close()"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot use folder={self.path}: {error.strerror}") from error
        with suppress(PermissionError):  # Another user may own the folder, and share it.
            names = {file.name for file in self.path.iterdir()}
            for name in names & _OURS:
                (self.path / name).chmod(PRIVATE)
            locks = LOCK, f"{LOCK}.lease", REPORT_LOCK, EDIT_LOCK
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
        steps = ledger.latest_first(self.path, "train", "rollback")
        step = next((x for x in steps if not x.get("kept")), {})  # A skipped round saves nothing.
        rounds = history.saved_rounds(self.path)
        newest = step["round"] if step.get("kind") == "rollback" else math.inf
        damaged = []
        for t in (t for t in reversed(rounds) if t <= newest):
            try:
                saved = self.load(t)
            except Damaged:
                damaged.append(t)
            else:
                history.set_aside(self.path, damaged)
                self.round = t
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
            return About(about["app"], names)
        except FileNotFoundError:
            nodes = (
                x for _, entry in read_ledger(self.path) if entry for x in entry.get("nodes", ())
            )
            names = {x["id"]: x["name"] for x in nodes if x["id"] not in (None, x["name"])}
            return About(None, names)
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
                self.round = None
            return None
        except (OSError, trees.DamagedError) as error:
            remedy = _REMEDY if t is None else "take another round"
            raise Damaged(file, error, f"; {remedy}") from error
        if saved.pop("format") == 1:
            saved |= {"listed": saved["banned"], "fhat_given": saved["fhat"], "other_rules": {}}
        if t is None:
            self.round = saved["server"]["round"]
        elif t != saved["server"]["round"]:  # Copying onto the state also changes its link.
            raise Damaged(
                file, f"it holds round {saved['server']['round']}", "; take another round"
            )
        return Saved(**saved)

    def save(self, saved: Saved) -> None:
        """Replacing the state is the one step that counts. `complete` must follow."""
        if not saved.rollback:  # Later rounds stay after a rollback, so that it can be undone.
            history.drop_from(self.path, min(saved.server["round"], (self.round or 0) + 1))
        content = trees.pieces({"format": FORMAT, **saved._asdict()})
        write_atomically(self.path / STATE, content, PRIVATE)
        self.round = saved.server["round"]

    def complete(self, saved: Saved, thin: bool) -> None:
        """Do the writing that follows `save`. It is safe to repeat, as after a restart."""
        if saved.rollback:
            if ledger.latest_step(self.path).get("time") != saved.rollback["time"]:
                ledger.append(self.path, {"kind": "rollback", **saved.rollback})
            return
        history.add(self.path / STATE, saved.server["round"])
        if thin:
            size = sum(x.nbytes for x in saved.server["model"].values())
            history.thin(self.path / STATE, self._keep, size, saved.before_alerts)

    def rollback(self, t: int, now: Saved, signature: Entry) -> Saved:
        """Save round t in place of the state `now`, whose rule, f̂ and bans stay."""
        entry = {"round": t, "last": now.server["round"], **signature}
        if not (saved := self.load(t)):
            rounds = listed([*map(str, history.saved_rounds(self.path))], 40) or "none"
            raise UsageError(f"round {t} is not saved; those that are: {rounds}")
        saved = saved.under(now.rule, now.fhat_given)._replace(
            fhat=now.fhat, banned=now.banned, listed=now.listed, rollback=entry
        )
        self.save(saved)
        return saved


def rescue(model: Mapping[str, np.ndarray]) -> Path:
    """Save a model that would otherwise be lost, in a new temporary file that is its owner's."""
    with NamedTemporaryFile(prefix="fedro-model-", suffix=".npz", delete=False) as file:
        np.savez(file, **model)  # type: ignore[arg-type]
    return Path(file.name)


def is_deployment(folder: Path) -> bool:
    return any((folder / name).exists() for name in (LEDGER, STATE, BANNED.file))
