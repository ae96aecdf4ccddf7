"""The banned sites. With a folder, the operator may edit their list at any time."""

from collections.abc import Mapping, Set

from fedro_flwr._util.files import StorageError
from fedro_flwr._util.words import listed
from fedro_flwr.errors import UsageError
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.strategies.log import Warnings, log
from fedro_flwr.strategies.sites import Sites


class Bans:
    """Only a change to the file counts, so a ban that could not be written there still holds."""

    def __init__(self, sites: Sites, folder: DeploymentFolder | None) -> None:
        self._sites, self._folder, self._warnings = sites, folder, Warnings()
        self.banned: Set[str] = frozenset()  # The banned sites, by name or else by node id.
        self.listed: Set[str] = frozenset()  # The bans in the file, as last read or written.

    def __contains__(self, node: str) -> bool:
        if self._sites.is_shut_out(node):
            return True
        return bool(self.banned) and not self.banned.isdisjoint((node, self._sites.name(node)))

    def set(self, site: str | int, banned: bool) -> None:
        self.refresh()
        if banned:
            self._change({self._sites.known(site)}, frozenset())
        elif self._sites.resolve(str(site)) in map(self._sites.resolve, self.banned):
            self._change(frozenset(), {str(site)})
        else:
            log.warning("%.100s is not banned; those are: %s", site, sorted(self.banned))
        self.refresh()

    def refresh(self, strict: bool = False) -> None:
        """Take over the edits to the file. A missing, empty or unreadable file lifts no ban."""
        if not self._folder:
            return
        try:
            if (in_file := self._folder.read_bans()) is not None:
                self._change(in_file - self.listed, self.listed - in_file)
                self.listed = in_file
            if in_file is None or {*map(self._sites.resolve, in_file)} != self.banned:
                self._folder.write_bans(self.banned)
                self.listed = self.banned
        except UsageError as error:
            if strict and not isinstance(error, StorageError):
                raise
            self._warnings.once(f"the bans stay in force, but {getattr(error, 'problem', error)}")

    def follow_names(self, former: Mapping[str, str]) -> None:
        """A banned node stays banned if this program has another name for it, or none."""
        self._change({node for node, name in former.items() if name in self.banned}, frozenset())
        self.refresh()

    def check_traceable(self) -> None:
        if lost := sorted(site for site in self.banned if not self._sites.is_traceable(site)):
            raise UsageError(
                f"{listed(lost)} is banned by name, and no node's name is known, so it would train "
                "again; give the strategy names=, or list the node's id in its place"
            )

    def _change(self, added: Set[str], removed: Set[str]) -> None:
        """A ban holds for the site, whichever of its nodes was named."""
        added, gone = ({*map(self._sites.resolve, each)} for each in (added, removed))
        removed = {site for site in self.banned if self._sites.resolve(site) in gone - added}
        for site in sorted(added - self.banned):
            log.warning("%.100s is banned", site)
        for site in sorted(removed):
            log.warning("%.100s is readmitted", site)
        self.banned = (self.banned | added) - removed
