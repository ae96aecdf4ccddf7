"""What the operator says about the sites: their names, their weights, and which are banned."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from fedro_flwr._util.words import escape
from fedro_flwr.errors import UsageError, positive
from fedro_flwr.server.metrics import is_number
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.strategies.log import Warnings, log, log_error

Names: TypeAlias = Mapping[Any, str] | Callable[[Any], str | None] | None
Weights: TypeAlias = Mapping[Any, float] | Callable[[str], float] | Literal["declared"] | None

_MOST_DECLARED = 1e18  # so that sums stay finite


class Sites:
    def __init__(self, names: Names, weights: Weights, id_type: type) -> None:
        """A function that names nodes gets their ids as `id_type`, as its Flower API has them."""
        if not (names is None or callable(names) or isinstance(names, Mapping)):
            raise UsageError(
                f"names must be a dict from node ids to names, or a function: {names!r}"
            )
        for name in names.values() if isinstance(names, Mapping) else ():
            checked_name(name)
        if isinstance(weights, Mapping):
            weights = {str(k): positive(f"the weight of {k!r}", v) for k, v in weights.items()}
        if not (weights is None or weights == "declared" or callable(weights) or _filled(weights)):
            raise UsageError(
                'weights must be a dict from names to numbers, a function or "declared", '
                f"not {weights!r}"
            )
        self._names, self._weights, self._id_type = names, weights, id_type
        self._warnings = Warnings()

    @property
    def listed(self) -> frozenset[str]:
        """The sites that the operator has named in advance."""
        return frozenset(self._names.values() if isinstance(self._names, Mapping) else ())

    def resolve(self, site: str) -> str:
        """From a name or a node's id to the site's name."""
        return self.name(site) if site.isdecimal() and site not in self.listed else site

    @property
    def weighting(self) -> Literal["equal", "given", "declared"]:
        if self._weights is None:
            return "equal"
        return "declared" if self._weights == "declared" else "given"

    def name(self, node: str) -> str:
        """A node without a name goes by its id."""
        if isinstance(self._names, Mapping):
            found = self._names.get(node) or (node.isdecimal() and self._names.get(int(node)))
            if not found:
                self._warnings.once(f"node {escape(node)} is not in names, and goes by its id")
            return found or node
        try:
            name = self._names and self._names(self._id_type(node))
            return node if name is None else checked_name(name)
        except Exception as error:
            self._warnings.once(
                f"names({escape(node)}) raised {error!r}, so that node goes by its id"
            )
            return node

    def weights(self, sites: Mapping[str, tuple[str, object]]) -> dict[str, float]:
        """For nodes with their names and declared sizes. One without a weight gets the least."""
        found = {node: self._weight(node, *about) for node, about in sites.items()}
        known = self._weights.values() if isinstance(self._weights, Mapping) else found.values()
        least = min(filter(None, known), default=1.0)
        for node in (node for node, weight in found.items() if weight is None):
            self._warnings.once(f"{escape(sites[node][0])} has no valid weight, and gets the least")
        return {node: weight or least for node, weight in found.items()}

    def _weight(self, node: str, name: str, declared: Any) -> float | None:
        if self._weights is None:
            return 1.0
        if isinstance(self._weights, Mapping):
            return self._weights.get(name) or self._weights.get(node)
        if isinstance(self._weights, str):
            is_size = (is_number(declared) or isinstance(declared, int)) and declared >= 1
            return float(min(declared, _MOST_DECLARED)) if is_size else None
        try:
            return positive("a weight", self._weights(name))
        except Exception as error:
            log_error("weights", error)
            return None


class Bans:
    """The banned sites, by name or id. With a folder, the operator may edit them at any time."""

    def __init__(self, folder: DeploymentFolder | None, saved: list[str], known: Sites) -> None:
        self.sites, self._folder, self._warnings = frozenset(saved), folder, Warnings()
        self._resolve = known.resolve
        self._listed = self.sites  # in the file, as far as we know
        self.refresh(strict=True)

    def refresh(self, strict: bool = False) -> None:
        """Take over the edits to the file. One that is gone or unreadable lifts no ban."""
        try:
            if self._folder and (listed := self._folder.read_bans()) is None:
                self._store()
            elif self._folder and listed is not None:
                self._change(listed - self._listed, self._listed - listed)
                self._listed = frozenset(listed)
        except UsageError as error:
            if strict:
                raise
            self._warnings.once(f"{error}; the bans stay as they were")

    def set(self, site: str | int, banned: bool) -> None:
        self.refresh()
        name = {checked_name(str(site))}
        if not banned and self._resolve(*name) not in map(self._resolve, self.sites):
            log.warning("%s is not banned; those are: %s", *name, ", ".join(self.sites) or "none")
        self._change(*((name, frozenset()) if banned else (frozenset(), name)))
        self._store()

    def _change(self, added: Any, removed: Any) -> None:
        """A ban holds for the site, whichever of its nodes was named."""
        added, gone = {*map(self._resolve, added)}, {*map(self._resolve, removed)}
        removed = {site for site in self.sites if self._resolve(site) in gone - added}
        for site in sorted(added - self.sites):
            log.warning("%s is banned", escape(site))
        for site in sorted(removed & self.sites):
            log.warning("%s is readmitted", escape(site))
        self.sites = (self.sites | added) - removed

    def _store(self) -> None:
        try:
            if self._folder:
                self._folder.write_bans(self.sites)
                self._listed = self.sites
        except UsageError as error:
            self._warnings.once(str(error))


def checked_name(name: object) -> str:
    """A name must fit on a line of the list of bans."""
    if not isinstance(name, str) or name.strip().splitlines() != [name] or name.startswith("# "):
        raise UsageError(f"a site's name must be one line of text without outer spaces: {name!r}")
    return name


def _filled(weights: object) -> bool:
    return isinstance(weights, Mapping) and bool(weights)
