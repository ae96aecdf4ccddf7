"""What a server keeps in its folder, and when. A disk that fails must not stop the training."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from fedro_flwr._util import trees
from fedro_flwr._util.files import StorageError
from fedro_flwr._util.trees import Tree
from fedro_flwr.errors import UsageError
from fedro_flwr.server.config import Config, Fhat
from fedro_flwr.server.model import Arrays, Tensors, decode_model
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.state import State
from fedro_flwr.store import history, ledger
from fedro_flwr.store.deployment import ABOUT, STATE, About, DeploymentFolder, Saved
from fedro_flwr.strategies.log import Warnings, log
from fedro_flwr.strategies.memory import Memory
from fedro_flwr.strategies.site_lists import Bans
from fedro_flwr.strategies.sites import Sites


class Storage:
    def __init__(self, folder: DeploymentFolder, config: Config, sites: Sites, bans: Bans) -> None:
        self.folder, self._sites, self._bans, self._warnings = folder, sites, bans, Warnings()
        self._rule, self._fhat_given = config.rule.name, config.fhat
        self._other_rules: dict[str, Tree] = {}  # The memories of rules that ran here before.
        self._about = About(None, {})  # The content of ABOUT, as last read or written.
        self._app: str | None = None  # The app that owns the folder, even if not yet written.
        self._alerted: set[str] = set()  # The sites that had alerts in the last saved round.
        self._before_alerts: set[int] = set()  # The rounds that an alert has followed.
        self._memory: Memory | None = None  # The memory of the strategies around the rule.
        self._stored_memory: Tree = None  # The folder's copy of the memory, until it is restored.
        self._memory_checksum: int | None = None  # The checksum of the memory that was last saved.
        self.problem: str | None = None  # Why the latest round is not in the folder, if it is not.
        self._spare: DeploymentFolder | None = None  # Where an unsaved round was rescued to.

    # Going on from the folder.

    def open(self) -> Saved | None:
        """Take the folder, and with it the sites' names and bans. Returns its latest round."""
        folder = self.folder
        folder.open()
        with self._closing_on_error():
            if not (saved := folder.load()) and (saved := folder.recover()):
                log.warning(
                    "%s is gone; the newest good round takes its place", folder.path / STATE
                )
                folder.save(saved._replace(rollback=None))
            self._about = folder.read_about()
            self._app = self._about.app
            self._sites.remember(self._about.names)
            if saved:
                saved = self._go_on_from(saved.under(self._rule, self._fhat_given))
                log.info("going on after round %d, from %s", saved.server["round"], folder.path)
            else:
                log.info("every round is saved in %s", folder.path)
            self._bans.refresh(strict=True)
            self._bans.follow_names(self._about.names)
            self.write_about()
        return saved

    def rollback(self, t: int, state: State, fhat: Fhat, why: str | None) -> Saved:
        self._bans.refresh()
        saved = self.folder.rollback(t, self._to_save(state, fhat), ledger.signature(why))
        log.warning("rolled back from round %d to round %d", state.round, t)
        self._go_on_from(saved)
        self._restore_memory()
        return saved

    def _go_on_from(self, saved: Saved) -> Saved:
        self._stored_memory, self._other_rules = saved.inner, saved.other_rules
        self._bans.restore({*saved.banned}, {*saved.listed})
        self._alerted = {*saved.server.get("alerts", ())}
        self._before_alerts = {*saved.before_alerts}
        self._complete(saved, thin=False)
        return saved

    def follow(self, memory: Callable[[], Memory]) -> None:
        """From now on the folder also keeps the memory of the strategies around the rule."""
        self._memory = self._memory or memory()
        self._restore_memory()

    def _restore_memory(self) -> None:
        if self._memory and self._stored_memory is not None:
            self._memory.restore(self._stored_memory)
            self._stored_memory = None

    # Refusing a folder that is another training's.

    def check_app(self, app: str | None) -> None:
        if app and self._app not in (None, app):
            raise UsageError(
                f"{self.folder.path} belongs to the app {self._app}, not {app}; give the strategy "
                f"another folder, or if the app was renamed, change its name in {ABOUT} there"
            )
        self._app = app or self._app
        self.write_about()

    def check_model(self, saved: Arrays, given: Tensors) -> None:
        """The saved model must have the given one's arrays, or those that the clients share."""
        with self._closing_on_error():
            if not _shapes(saved) <= _shapes(decode_model(given)):
                raise UsageError(
                    f"{self.folder.path} holds a model with other arrays than the starting "
                    "model's; give the strategy another folder"
                )

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            self.folder.close()
            raise

    # Writing.

    @property
    def memory_has_changed(self) -> bool:
        """Whether a strategy around the rule has changed since the latest round was saved."""
        return (
            self._memory is not None
            and trees.checksum(self._memory.save()) != self._memory_checksum
        )

    def expect_save(self) -> None:
        """The latest round is to be saved later, even if no memory changes until then."""
        self._memory_checksum = None

    def _to_save(self, state: State, fhat: Fhat) -> Saved:
        rule = self._rule, fhat, self._fhat_given, self._other_rules
        bans = sorted(self._bans.members), sorted(self._bans.in_file)
        return Saved(state.to_tree(), *rule, *bans, None, None, sorted(self._before_alerts))

    def save(self, state: State, fhat: Fhat) -> None:
        if state.alerts.keys() - self._alerted:
            self._before_alerts &= {*history.saved_rounds(self.folder.path)}
            self._before_alerts |= history.before_alert(self.folder.path, state.round)
        self._alerted = {*state.alerts}
        memory = self._memory and self._memory.save(is_start=not state.round)
        saved = self._to_save(state, fhat)._replace(inner=memory)
        self._memory_checksum = trees.checksum(saved.inner)
        try:
            self.folder.save(saved)
        except StorageError as error:
            self.problem = error.problem + self._rescue(saved)
            log.error("round %d is not saved: %s", state.round, self.problem)
            return
        self._complete(saved, thin=True)
        self.write_about()
        if self._spare:
            shutil.rmtree(self._spare.path, ignore_errors=True)
        self.problem = self._spare = None

    def note(self, kind: str, record: RoundRecord) -> None:
        entry = ledger.of_round(kind, replace(record, time=record.time or time.time()))
        try:
            ledger.append(self.folder.path, entry)
        except StorageError as error:
            log.error("round %d is missing from the ledger: %s", record.round, error.problem)

    def write_about(self) -> None:
        about = About(self._app, dict(self._sites.remembered))
        try:
            if about != self._about or not (self.folder.path / ABOUT).exists():
                self.folder.write_about(about)
                self._about = about
        except StorageError as error:
            self._warnings.once(f"the sites' names are not saved: {error.problem}")

    def _complete(self, saved: Saved, thin: bool) -> None:
        try:
            self.folder.complete(saved, thin)
        except StorageError as error:
            log.error("round %d is saved, but %s", saved.server["round"], error.problem)

    def _rescue(self, saved: Saved) -> str:
        """Keep the state in a temporary folder, which may be on another disk, and say where."""
        with suppress(OSError, StorageError):
            self._spare = self._spare or DeploymentFolder(Path(mkdtemp(prefix="fedro-rescue-")))
            self._spare.save(saved)
            return f". To go on from it, copy {self._spare.path / STATE} into the folder"
        return ""


def _shapes(model: Arrays) -> Counter[tuple[str | None, tuple[int, ...]]]:
    """The arrays' names and shapes. A number is no name, as it shifts if an array is left out."""
    return Counter((None if name.isdecimal() else name, x.shape) for name, x in model.items())
