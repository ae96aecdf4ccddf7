"""The command line of `python -m fedro_flwr.admin`. It starts quickly, as it needs no Flower."""

import json
import os
import sys
import traceback
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NoReturn

from fedro_flwr._util.words import listed, printable
from fedro_flwr.commands.exits import exit_status
from fedro_flwr.commands.status import describe, listed_sites, present_names, site_file, status
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.store import ledger
from fedro_flwr.store.deployment import DeploymentFolder, InUse, is_deployment
from fedro_flwr.store.site_files import BANNED, VOUCHED, Standing

_ABOUT = """\
Look after a federation. FOLDER is the one that the strategy has as folder=.
Bans and vouching work while the server runs. A rollback is refused then.

Exits with 0, with 1 if status finds an alert, and with 2 on an error."""

_ORDERS = {
    "ban": (BANNED, "neither sample a site nor hear it any more"),
    "readmit": (BANNED, "lift a ban"),
    "vouch": (VOUCHED, "under Trust, give a site at least FedAvg's share, whatever it sends"),
    "unvouch": (VOUCHED, "judge a site as any other again"),
}
_RECENT = 100  # A site without a name is known if it took part in one of so many rounds.
_LOADED_LATE = "fedro_flwr._util.locks", "safetensors.numpy", "encodings.utf_8_sig", "difflib"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. Give FOLDER, then a command, then its options; see --help")


def _parser() -> ArgumentParser:
    parser = _Parser(
        "python -m fedro_flwr.admin",
        description=_ABOUT,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", metavar="FOLDER")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    showing = commands.add_parser("status", help="the round, its age, the sites and the alerts")
    showing.add_argument("--json", action="store_true", help="for a program")
    orders = [commands.add_parser(name, help=about) for name, (_, about) in _ORDERS.items()]
    for order in orders:
        order.add_argument("site", metavar="SITE", help="its name, or its node's id")
    rollback = commands.add_parser("rollback", help="go on from the end of a saved round")
    rollback.add_argument("round", metavar="ROUND", type=int, help="0 is the starting model")
    for order in *orders, rollback:
        order.add_argument("--why", metavar="TEXT", help="the reason, for the ledger")
    return parser


def main(words: Sequence[str]) -> int:
    """Carry out the command, and return the exit status."""
    alerts = {}

    def work() -> None:
        given = _parser().parse_args(words)
        folder = _folder(given.folder)
        if given.command == "status":
            found = status(folder)
            alerts.update(found["alerts"])
            print(json.dumps(found, indent=1) if given.json else describe(found))
            return
        signature = ledger.signature(given.why)
        with _as_owner(folder.path):
            act = _rollback if given.command == "rollback" else _order
            print(printable(act(folder, given, signature)))

    try:
        return exit_status(work) or int(bool(alerts))
    except Exception:  # Python would exit with 1, which a monitor takes for an alert.
        traceback.print_exc()
        return 2


def _folder(given: str) -> DeploymentFolder:
    try:
        path = Path(given).expanduser().resolve(strict=True)
        if given and is_deployment(path):
            return DeploymentFolder(path)
    except (OSError, RuntimeError) as error:  # An unknown home is a RuntimeError.
        raise UsageError(f"cannot read {given}: {getattr(error, 'strerror', error)}") from error
    raise UsageError(f"{given!r} is no server's folder; give the one that it has as folder=")


@contextmanager
def _as_owner(folder: Path) -> Iterator[None]:
    """Root writes as the folder's owner, or the server could not read its own private files."""
    owner = folder.stat()
    if sys.platform == "win32" or os.geteuid() != 0:
        yield
        return
    for module in _LOADED_LATE:  # The owner may not be allowed to read this Python's files.
        import_module(module)
    group = os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


def _order(folder: DeploymentFolder, given: Namespace, signature: ledger.Entry) -> str:
    standing, _ = _ORDERS[given.command]
    file = site_file(folder, standing, names := present_names(folder))
    site = file.resolve(given.site.strip())
    with file.editing():
        sites = listed_sites(folder, file)
        its_lines = {line for line in sites if file.resolve(line) == site}
        if given.command == standing.removing:
            if not its_lines:
                those = listed(sorted(sites)) or "none"
                raise UsageError(f"{site!r} is not {standing.listed}; those that are: {those}")
            file.write(sites - its_lines)
            file.record(set(), {site}, signature)
            return f"{site} is {standing.unlisted}, from the next round on."
        if not its_lines:  # An order that is given again only adds its reason to the ledger.
            _check(folder, standing, site, names)
            file.write(sites | {site})
        file.record({site}, set(), signature)
    bans = site_file(folder, BANNED, names)
    is_moot = standing == VOUCHED and site in map(bans.resolve, listed_sites(folder, bans))
    return f"{site} is {standing.listed}{', but stays banned' if is_moot else ''}."


def _check(folder: DeploymentFolder, standing: Standing, site: str, names: dict[str, str]) -> None:
    """Refuse an order that would have no effect."""
    if standing == VOUCHED and (saved := folder.load()) and "trust" not in saved.rule:
        raise UsageError(f"only Trust can be told whom to trust, and not {saved.rule}")
    if site in (known := {*names.values()}):
        return
    for entry in islice(ledger.latest_first(folder.path, "train"), _RECENT):
        for node in entry.get("nodes", ()):
            known.add(now := names.get(node["id"], node["id"]) or node["name"])
            if site == now:
                return
            if site == node["name"]:
                raise UsageError(f"{site!r} now goes by {now!r}; give that")
    raise unknown("site", site, known)


def _rollback(folder: DeploymentFolder, given: Namespace, signature: ledger.Entry) -> str:
    try:
        folder.open()
    except InUse:
        raise UsageError(
            f"a server is using {folder.path}; stop its run, which takes some seconds, and then "
            "roll back"
        ) from None
    with closing(folder):
        if not (now := folder.load() or folder.recover()):
            raise UsageError(f"no round is saved in {folder.path} yet")
        if now.server["round"] == given.round:
            return f"The folder is at round {given.round} already."
        folder.complete(now, thin=False)
        folder.complete(folder.rollback(given.round, now, signature), thin=False)
    last = now.server["round"]
    return (
        f"Rolled {'back' if given.round < last else 'forward'} from round {last} to round "
        f"{given.round}. The later rounds stay saved until training goes on."
    )
