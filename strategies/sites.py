"""What the operator says about the sites: their names and their weights."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from fedro_flwr.errors import UsageError, positive, unknown
from fedro_flwr.server.metrics import is_number
from fedro_flwr.strategies.log import Warnings, log_error

Names: TypeAlias = Mapping[Any, str] | Callable[[Any], str | None] | None
Weights: TypeAlias = Mapping[Any, float] | Callable[[str], float] | Literal["equal", "declared"]

_MOST_DECLARED = 1e18  # The cap on a declared size, so that sums stay finite.
_MOST_EXPECTED = 100  # If a function names more sites, they are devices that come and go.


class Sites:
    def __init__(
        self, names: Names, weights: Weights, id_type: type, only_named: bool = False
    ) -> None:
        """A function that names nodes gets their ids as `id_type`, as its Flower API has them."""
        if not (names is None or callable(names) or isinstance(names, Mapping)):
            raise UsageError(f"names must be a dict from node ids, or a function, not {names!r}")
        if only_named and not names:
            raise UsageError("only_named=True needs names=")
        self._only_named = only_named
        self._names, self._id_type, self._warnings = names, id_type, Warnings()
        self.remembered: dict[str, str] = {}  # By node, the names that any program has given.
        for name in self.listed:
            checked_name(name)
        if isinstance(weights, Mapping) and weights:
            weights = {self.known(k): positive(f"weights[{k!r}]", v) for k, v in weights.items()}
        elif not (weights in ("equal", "declared") or callable(weights)):
            raise UsageError(
                "weights must be a dict from names, a function, "
                f'"equal" or "declared", not {weights!r}'
            )
        self._weights = weights

    def remember(self, names: Mapping[str, str]) -> None:
        """Take over a folder's names. They serve a program that gives none."""
        given = self._names.items() if isinstance(self._names, Mapping) else ()
        self.remembered = {**names, **{str(node): name for node, name in given}}

    def is_traceable(self, site: str) -> bool:
        """Whether any node could be known as this site."""
        has_ids_of_text = self._id_type is str and not self.remembered
        is_known = site.isdecimal() or site in self.remembered.values()
        return is_known or bool(self._names) or has_ids_of_text

    def known(self, site: object) -> str:
        """Refuse a value that is no site's name or id, since a typo would have no effect."""
        site, names = checked_name(str(site)), self._names
        if site.isdecimal() or site in self.listed or callable(names) or site in (names or ()):
            return site
        if names or not self.is_traceable(site):
            raise unknown("site", site, self.listed or {*self.remembered.values()})
        return site

    @property
    def listed(self) -> frozenset[str]:
        """The sites that the operator has named in advance."""
        return frozenset(self._names.values() if isinstance(self._names, Mapping) else ())

    @property
    def expected(self) -> frozenset[str]:
        """The named sites that should be connected."""
        if self.listed or len(self.remembered) > _MOST_EXPECTED:
            return self.listed
        return frozenset(self.remembered.values())

    def resolve(self, site: str) -> str:
        """The site's name, given that name or a node's id."""
        return self.name(site) if site.isdecimal() and site not in self.listed else site

    @property
    def weighting(self) -> Literal["equal", "given", "declared"]:
        return self._weights if isinstance(self._weights, str) else "given"

    def name(self, node: str) -> str:
        """A node without a name goes by its id."""
        return self._given_name(node) or node

    def is_shut_out(self, node: str) -> bool:
        if shut_out := self._only_named and self._given_name(node) is None:
            self._warnings.once(f"node {node} has no name, and is left out")
        return shut_out

    def _given_name(self, node: str) -> str | None:
        if isinstance(self._names, Mapping):
            found = self._names.get(node) or (node.isdecimal() and self._names.get(int(node)))
            if not found and not self._only_named:
                self._warnings.once(f"node {node} is not in names, and goes by its id")
            return found or None
        if self._names is None:
            return self.remembered.get(node)
        try:
            name = self._names(self._id_type(node))
        except LookupError:
            return None
        if name is not None:
            self.remembered[node] = checked_name(name)
        return name

    def weights(self, sites: Mapping[str, tuple[str, object]]) -> dict[str, float]:
        """Each node's weight, from its name and declared size. A node with none gets the least."""
        found = {node: self._weight(node, *about) for node, about in sites.items()}
        known = self._weights.values() if isinstance(self._weights, Mapping) else found.values()
        least = min(filter(None, known), default=1.0)
        for node in (node for node, weight in found.items() if weight is None):
            self._warnings.once(f"{sites[node][0]} has no valid weight, and gets the least")
        return {node: weight or least for node, weight in found.items()}

    def _weight(self, node: str, name: str, declared: Any) -> float | None:
        if self._weights == "equal":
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


def checked_name(name: object) -> str:
    """A name must fit on a line of the list of bans."""
    if not isinstance(name, str) or name.strip().splitlines() != [name] or name.startswith("# "):
        raise UsageError(f"a site's name is one line without outer spaces, not {name!r:.200}")
    return name
