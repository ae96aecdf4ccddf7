"""A server's folder as the coordinator uses it. A disk that fails must not stop the training."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from fedro_flwr._util.files import StorageError
from fedro_flwr.errors import UsageError
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.store.deployment import ABOUT, STATE, About, DeploymentFolder, Saved
from fedro_flwr.strategies.bans import Bans
from fedro_flwr.strategies.log import Warnings, log
from fedro_flwr.strategies.sites import Sites


class Storage:
    def __init__(self, folder: DeploymentFolder, sites: Sites) -> None:
        self.folder, self._sites, self._warnings = folder, sites, Warnings()
        self.problem: str | None = None  # Why the latest round is not in the folder, if it is not.
        self._spare: DeploymentFolder | None = None  # Where that round is instead.
        self._app: str | None = None
        self._written = About(None, {}, [])

    def load(self) -> Saved | None:
        """What the open folder holds. The sites get their names from it."""
        folder = self.folder
        if not (saved := folder.load()) and (saved := folder.recover()):
            log.warning("%s is gone; the newest good round takes its place", folder.path / STATE)
            folder.save(saved._replace(rollback=None))
        self._written = folder.read_about()
        self._app = self._written.app
        self._sites.remember(self._written.names)
        self._sites.vouched = {*self._written.vouched}
        return saved

    def rename(self, bans: Bans) -> None:
        """Store this program's names for the sites, once the bans have followed them."""
        bans.follow_names(self._written.names)
        self.write_about()

    def check_app(self, app: str | None) -> None:
        if app and self._app not in (None, app):
            raise UsageError(
                f"{self.folder.path} belongs to the app {self._app}, not {app}; give the strategy "
                f"another folder, or if the app was renamed, change its name in {ABOUT} there"
            )
        self._app = app or self._app
        self.write_about()

    def save(self, saved: Saved) -> None:
        try:
            self.folder.save(saved)
        except StorageError as error:
            self.problem = error.problem + self._rescue(saved)
            log.error("round %d is not saved: %s", saved.server["round"], self.problem)
            return
        self.complete(saved, thin=True)
        self.write_about()
        if self._spare:
            shutil.rmtree(self._spare.path, ignore_errors=True)
        self.problem = self._spare = None

    def complete(self, saved: Saved, thin: bool = False) -> None:
        try:
            self.folder.complete(saved, thin)
        except StorageError as error:
            log.error("round %d is saved, but %s", saved.server["round"], error.problem)

    def note(self, kind: str, record: RoundRecord) -> None:
        try:
            self.folder.append(kind, replace(record, time=record.time or time.time()))
        except StorageError as error:
            log.error("round %d is missing from the ledger: %s", record.round, error.problem)

    def _rescue(self, saved: Saved) -> str:
        """Keep the state in a temporary folder, which may be on another disk. Says where."""
        with suppress(OSError, StorageError):
            self._spare = self._spare or DeploymentFolder(Path(mkdtemp(prefix="fedro-rescue-")))
            self._spare.save(saved)
            return f". To go on from it, copy {self._spare.path / STATE} into the folder"
        return ""

    def write_about(self) -> None:
        about = About(self._app, dict(self._sites.remembered), sorted(self._sites.vouched))
        try:
            if about != self._written or not (self.folder.path / ABOUT).exists():
                self.folder.write_about(about)
                self._written = about
        except StorageError as error:
            self._warnings.once(
                f"the sites' names, and who is vouched for, are not saved: {error.problem}"
            )
