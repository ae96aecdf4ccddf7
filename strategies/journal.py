"""What a strategy with `folder=` stores after each round, and finds again when it starts."""

import math
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from fedro_flwr._util.files import StorageError
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.state import State
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.strategies.log import log


class Journal:
    """Without a folder, it has nothing to restore and stores nothing."""

    def __init__(self, path: str | PathLike[str] | None) -> None:
        if path is not None and not isinstance(path, str | PathLike):
            raise UsageError(f"folder must be a path, not {path!r}")
        self.folder = None if path is None else DeploymentFolder(Path(path).expanduser().absolute())
        self._saved = (self.folder.load() if self.folder else None) or {}
        self.saved_bans: list[str] = self._saved.get("banned", [])

    def restored_state(self, config: Config) -> State:
        if not self.folder or "server" not in self._saved:
            return State(model={})
        saved = self._saved.pop("server")
        log.info("going on after round %d, from %s", saved["round"], self.folder.path)
        if (rule := self._saved["rule"]) != config.rule.name:
            log.warning("%s was run with %s, whose memory is dropped", self.folder.path, rule)
            saved |= {"rule": None, "apart": {}}
        if None not in (fhat := self._saved.get("fhat"), config.fhat) and fhat != config.fhat:
            log.warning("%s was last run with fhat=%s, not %s", self.folder.path, fhat, config.fhat)
        return State(**saved)

    def take_inner(self) -> Tree:
        return self._saved.pop("inner", None)

    def check_model(self, saved: Arrays, given: Arrays) -> None:
        """A folder of another model must not pass for this one's progress."""
        shapes = [{name: x.shape for name, x in each.items()} for each in (saved, given)]
        if self.folder and shapes[0] != shapes[1]:
            raise UsageError(
                f"{self.folder.path} holds a model with other arrays than the starting model's; "
                "give the strategy another folder"
            )

    def note(self, kind: str, record: RoundRecord) -> None:
        if self.folder:
            about = {
                name: vars(record)[name] for name in ("round", "time", "fhat", "degraded", "kept")
            }
            nodes = [
                {k: _finite(v) for k, v in vars(node).items()} for node in record.nodes.values()
            ]
            try:
                self.folder.append({"kind": kind, **about, "nodes": nodes})
            except StorageError as error:
                log.error("round %d is missing from the ledger: %s", record.round, error.problem)

    def save(self, config: Config, state: State, banned: Iterable[str], inner: Tree) -> None:
        if self.folder and state.model:
            about: Tree = {"rule": config.rule.name, "banned": sorted(banned), "inner": inner}
            about["fhat"] = config.fhat
            try:
                self.folder.save({"server": vars(state), **about})
            except StorageError as error:
                log.error(
                    "round %d is not saved, and training goes on: %s", state.round, error.problem
                )


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the norm of an update that overflows."""
    return 1e308 if isinstance(value, float) and not math.isfinite(value) else value
