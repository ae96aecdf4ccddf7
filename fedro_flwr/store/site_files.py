"""The files of banned and vouched sites, which a server, a command and an editor may all change."""

import time
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fedro_flwr._util.files import PRIVATE, StorageError, opener, write_atomically
from fedro_flwr.errors import UsageError
from fedro_flwr.store import ledger
from fedro_flwr.store.ledger import Entry


class Standing(NamedTuple):
    """What being on a list means for a site."""

    file: str
    adding: str  # The name of the order that adds a site, as a command and in the ledger.
    removing: str
    listed: str  # These two complete the sentence "The site is ...".
    unlisted: str


BANNED = Standing("banned.txt", "ban", "readmit", "banned", "readmitted")
VOUCHED = Standing("vouched.txt", "vouch", "unvouch", "vouched for", "judged as any other")
EDIT_LOCK = ".edit.lock"

_MOST_BYTES = 2**24
_PATIENCE = 5  # The seconds to wait for another program's edit.
_HEADER = "# One site a line, by name or id. The server reads this file before each round."


class SiteFile:
    def __init__(self, folder: Path, standing: Standing, resolve: Callable[[str], str]) -> None:
        """`resolve` gives a site's name, since the ledger may have it by its node's id."""
        self.resolve = resolve
        self.path, self._standing, self._comments = folder / standing.file, standing, [_HEADER]

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Keep other programs out between reading the file and writing it, so no edit is lost."""
        from fedro_flwr._util.locks import held  # A server that stores nothing needs no filelock.

        with ExitStack() as lock:
            try:
                lock.enter_context(held(self.path.with_name(EDIT_LOCK), _PATIENCE))
            except TimeoutError:
                raise UsageError(f"another program keeps editing {self.path}") from None
            except OSError:  # A disk that takes no lock must not keep a ban from being read.
                pass
            yield

    def read(self) -> set[str] | None:
        """The listed sites, or None if the file is gone or empty, as after a full disk."""
        try:
            if self.path.stat().st_size > _MOST_BYTES:
                raise UsageError(f"{self.path} is larger than {_MOST_BYTES:,} bytes")
            lines = [*map(str.strip, self.path.read_text("utf-8-sig").splitlines())]
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise UsageError(f"cannot read {self.path} as UTF-8: {error}") from error
        if not any(line.strip("\0") for line in lines):
            return None
        self._comments = [x for x in lines if x[:1] == "#" and x[1:2].isspace()] or [_HEADER]
        return {*lines} - {"", *self._comments}

    def write(self, sites: Iterable[str]) -> None:
        """On a full disk, the file's last block usually still has room for a new site."""
        sites = sorted(sites)
        try:
            lines = (*self._comments, *sites)
            write_atomically(self.path, "".join(f"{line}\n" for line in lines), PRIVATE)
        except StorageError:
            listed = self.read() or set()
            with suppress(OSError), open(self.path, "ab", opener=opener(PRIVATE)) as file:
                file.write("".join(f"\n{x}\n" for x in sites if x not in listed).encode())
            raise

    def orders(self, sites: Iterable[str] | None = None) -> dict[str, Entry]:
        """The ledger's latest order about each site, by name. It is read until it has `sites`."""
        wanted, found = sites is None or {*map(self.resolve, sites)}, dict[str, Entry]()
        kinds = self._standing.adding, self._standing.removing
        for entry in ledger.latest_first(self.path.parent, *kinds) if wanted else ():
            if isinstance(site := entry.get("site"), str):
                found.setdefault(self.resolve(site), entry)
            if isinstance(wanted, set) and wanted <= found.keys():
                break
        return found

    def after_orders(self, sites: Set[str]) -> set[str]:
        """These sites, with the ledger's orders carried out."""
        orders = self.orders()
        added = {site for site, order in orders.items() if order["kind"] == self._standing.adding}
        removed = orders.keys() - added
        kept = {site for site in sites if self.resolve(site) not in removed}
        return kept | (added - {*map(self.resolve, kept)})

    def record(self, added: set[str], removed: set[str], signature: Entry | None) -> None:
        """Put a change into the ledger. One without a signature was found in the file: if the
        ledger does not have it already, somebody has made it by hand.
        """
        folder, standing = self.path.parent, self._standing
        kinds = dict.fromkeys(added, standing.adding) | dict.fromkeys(removed, standing.removing)
        known = {} if signature else self.orders(kinds)
        signature = signature or {"time": time.time(), "user": None, "why": None}
        for site, kind in sorted(kinds.items()):
            if known.get(self.resolve(site), {}).get("kind") != kind:
                t = ledger.latest_step(folder).get("round", 0)
                ledger.append(folder, {"kind": kind, "site": site, "round": t, **signature})
