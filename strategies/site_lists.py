"""The sites that are banned, or vouched for. With a folder, operators may edit them at any time."""

from collections.abc import Mapping, Set
from contextlib import suppress

from fedro_flwr._util.files import StorageError
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.store import ledger
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.store.site_files import BANNED, SiteFile, Standing
from fedro_flwr.strategies.log import Warnings, log
from fedro_flwr.strategies.sites import Sites


class SiteList:
    """Only a change to the file counts, so an order that could not be written there still holds."""

    def __init__(self, standing: Standing, sites: Sites, folder: DeploymentFolder | None) -> None:
        self._standing, self._sites, self._warnings = standing, sites, Warnings()
        self._file = SiteFile(folder.path, standing, sites.resolve) if folder else None
        self._ledger_has_gaps = False
        self.restore(frozenset(), frozenset())

    def restore(self, members: Set[str], in_file: Set[str]) -> None:
        self.members = members  # The sites, by name or else by node id.
        self.in_file = in_file  # The file's sites, as last read or written.
        self._is_behind = True  # Whether the ledger may have later orders.

    def set(self, site: str | int, is_member: bool, why: str | None) -> None:
        signature = ledger.signature(why)
        self.refresh()
        if is_member:
            self._change({self._sites.known(site)}, frozenset(), signature)
        elif self._sites.resolve(str(site)) in self.resolved:
            self._change(frozenset(), {str(site)}, signature)
        else:
            standing, members = self._standing.listed, sorted(self.members)
            log.warning("%.100s is not %s; those are: %s", site, standing, members)
        self.refresh()

    @property
    def resolved(self) -> frozenset[str]:
        return frozenset(map(self._sites.resolve, self.members))

    def refresh(self, strict: bool = False) -> None:
        """Take over the edits to the file. A missing, empty or unreadable file changes nothing."""
        if not (file := self._file):
            return
        try:
            if self._is_behind or not file.read() == self.in_file == self.members:
                with file.editing():
                    self._merge(file)
        except UsageError as error:
            if strict and not isinstance(error, StorageError):
                raise
            self._warn(error)

    def _merge(self, file: SiteFile) -> None:
        found = file.read()
        if (self._is_behind or found is None) and not self._ledger_has_gaps:
            with suppress(UsageError):  # The file alone must do if the ledger cannot be read.
                now = file.after_orders(self.members)
                self.in_file = (self.in_file - (self.members - now)) | (now - self.members)
                self.members = now
        self._is_behind = False
        if found is not None:
            self._change(found - self.in_file, self.in_file - found)
            self.in_file = found
        if found is None or {*map(self._sites.resolve, found)} != self.members:
            file.write(self.members)
            self.in_file = self.members

    def _change(
        self, added: Set[str], removed: Set[str], signature: ledger.Entry | None = None
    ) -> None:
        """An order holds for the site, whichever of its nodes was named."""
        added, gone = ({*map(self._sites.resolve, each)} for each in (added, removed))
        removed = {site for site in self.members if self._sites.resolve(site) in gone - added}
        added = {*added} - self.members
        for site in sorted(added):
            log.warning("%.100s is %s", site, self._standing.listed)
        for site in sorted(removed):
            log.warning("%.100s is %s", site, self._standing.unlisted)
        self.members = (self.members | added) - removed
        try:
            if self._file:
                self._file.record(added, removed, signature)
        except UsageError as error:
            self._ledger_has_gaps = True
            self._warn(error)

    def _warn(self, error: UsageError) -> None:
        problem = getattr(error, "problem", error)
        self._warnings.once(f"the {self._standing.listed} sites stay so, but {problem}")


class Bans(SiteList):
    def __init__(self, sites: Sites, folder: DeploymentFolder | None) -> None:
        super().__init__(BANNED, sites, folder)

    def __contains__(self, node: str) -> bool:
        if self._sites.is_shut_out(node):
            return True
        return bool(self.members) and not self.members.isdisjoint((node, self._sites.name(node)))

    def follow_names(self, former: Mapping[str, str]) -> None:
        """A banned node stays banned if this program has another name for it, or none."""
        self._change({node for node, name in former.items() if name in self.members}, frozenset())
        self.refresh()

    def check_traceable(self) -> None:
        if lost := sorted(site for site in self.members if not self._sites.is_traceable(site)):
            raise UsageError(
                f"{listed(lost)} is banned by name, and no node's name is known, so it would train "
                "again; give the strategy names=, or list the node's id in its place"
            )
