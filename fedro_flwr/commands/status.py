"""How a federation is doing, from the end of its ledger. Nothing is written or locked."""

import time
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from fedro_flwr._util.words import count, duration, printable, shorten
from fedro_flwr.store import history, ledger
from fedro_flwr.store.deployment import DeploymentFolder
from fedro_flwr.store.layout import Damaged
from fedro_flwr.store.ledger import Entry
from fedro_flwr.store.site_files import BANNED, VOUCHED, SiteFile, Standing

_MOST_ROWS = 50  # A person is shown so many sites, and so many alerts.
_OF_A_SITE = "id", "status", "reason", "share", "fedavg_share"


def present_names(folder: DeploymentFolder) -> dict[str, str]:
    """The sites' names by their nodes' ids, without those that the latest round has not used."""
    latest = next(ledger.latest_first(folder.path, "train"), {})
    names = folder.read_about().names
    unnamed = {node["name"] for node in latest.get("nodes", ())} - {*names.values()}
    return {node: name for node, name in names.items() if node not in unnamed}


def site_file(folder: DeploymentFolder, standing: Standing, names: dict[str, str]) -> SiteFile:
    named = {*names.values()}
    return SiteFile(folder.path, standing, lambda x: x if x in named else names.get(x, x))


def listed_sites(folder: DeploymentFolder, file: SiteFile) -> set[str]:
    """The sites of a list, as a server would take them. If its file is gone, the orders hold."""
    if (sites := file.read()) is not None:
        return sites
    saved = folder.load() if file.path.name == BANNED.file else None
    return file.after_orders({*saved.banned} if saved else set())


def status(folder: DeploymentFolder) -> dict[str, Any]:
    try:
        names, lists = present_names(folder), {}
        for key, standing in ("banned", BANNED), ("vouched", VOUCHED):
            file = site_file(folder, standing, names)
            sites = sorted({*map(file.resolve, listed_sites(folder, file))})
            orders = file.orders(sites)
            lists[key] = {site: _signature(orders.get(site, {}), standing) for site in sites}
        return _of_latest_round(folder, {*lists["banned"]}) | lists
    except (KeyError, TypeError, AttributeError) as error:
        raise Damaged(folder.path / ledger.LEDGER, f"its last round has {error!r}") from error


def _signature(order: Entry, standing: Standing) -> Entry:
    is_current = order.get("kind") == standing.adding
    return {key: order.get(key) if is_current else None for key in ("time", "user", "why")}


def _of_latest_round(folder: DeploymentFolder, banned: set[str]) -> dict[str, Any]:
    """After a rollback, that is the round which was restored."""
    step = ledger.latest_step(folder.path)
    t, when, last = step.get("round", 0), step.get("time"), step.get("last")
    rounds = ledger.latest_first(folder.path, "train") if t else ()
    # A skipped round is not saved, so it is not the one that a rollback has restored.
    trained = next((x for x in rounds if x["round"] == t and (last is None or not x["kept"])), {})
    latest = ledger.latest_first(folder.path, "train", "evaluate", "rollback")
    verdicts = (x.get("undone") for x in takewhile(lambda x: x["kind"] == "evaluate", latest))
    sites = {x["name"]: {key: x.get(key) for key in _OF_A_SITE} for x in trained.get("nodes", ())}
    # A rule that trims has given each site the fraction of its values that survived.
    total = max(1, sum(site["share"] or 0 for site in sites.values()))
    for site in sites.values():
        site["share"] = site["share"] and site["share"] / total
    return {
        "round": t,
        "time": when,
        "age_seconds": when and round(time.time() - when, 1),
        "rolled_back_from": last,
        "skipped": trained.get("kept"),
        "undone": next(filter(None, verdicts), None),
        "shadow": bool(trained.get("shadow")),
        "sites": sites,
        "alerts": {k: x for k, x in trained.get("alerts", {}).items() if k not in banned},
        "saved_rounds": history.saved_rounds(folder.path),
    }


def describe(status: dict[str, Any]) -> str:
    """The status for a person. Clients and operators wrote some of it, so all is made printable."""
    parts = _heading(status), _table(status), _lists(status), _alerts(status)
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _text(text: object, most: int = 300) -> str:
    return shorten(printable(str(text)), most)


def _ago(when: float) -> str:
    return f"{duration(max(0, time.time() - when))} ago"


def _heading(status: dict[str, Any]) -> Iterator[str]:
    t, when = status["round"], status["time"]
    if when is None:
        yield "The ledger has no round."
    elif (last := status["rolled_back_from"]) is not None:
        way = "back" if t < last else "forward"
        yield f"Round {t}, rolled {way} from round {last} {_ago(when)}."
    else:
        yield f"Round {t} ended {_ago(when)}."
    for key in "skipped", "undone":
        if status[key]:
            yield f"It was {key}: {_text(status[key])}"
    if status["shadow"]:
        yield "Shadow mode: FedAvg trains, and the model is NOT protected."
    if status["saved_rounds"]:
        yield f"Saved rounds: {', '.join(map(str, status['saved_rounds']))}"


def _table(status: dict[str, Any]) -> Iterator[str]:
    """The sites with alerts come first, and then those whose replies were not used."""
    sites = status["sites"]
    names = sorted(sites, key=lambda k: (k not in status["alerts"], sites[k]["status"] == "used"))
    rows = [("site", "share", "FedAvg", "in this round")] if sites else []
    for name in names[:_MOST_ROWS]:
        site = sites[name]
        shares = ("-" if site[k] is None else f"{site[k]:.1%}" for k in ("share", "fedavg_share"))
        fate = ": ".join(filter(None, (site["status"], site["reason"])))
        rows.append((_text(name, 40), next(shares), next(shares), _text(fate, 80)))
    width = max((len(row[0]) for row in rows), default=0)
    for name, share, due, fate in rows:
        yield f"{name:<{width}}  {share:>6}  {due:>6}  {fate}"
    if len(names) > _MOST_ROWS:
        yield f"and {count(len(names) - _MOST_ROWS, 'more site')}, which --json lists"


def _lists(status: dict[str, Any]) -> Iterator[str]:
    for key, standing in ("banned", BANNED), ("vouched", VOUCHED):
        for site, order in [*status[key].items()][:_MOST_ROWS]:
            line = f"{_text(site, 40)} is {standing.listed}"
            if order["user"]:
                line += f", by {_text(order['user'], 40)} {_ago(order['time'])}"
            yield f"{line}: {_text(order['why'])}" if order["why"] else line


def _alerts(status: dict[str, Any]) -> Iterator[str]:
    alerts = [*status["alerts"].items()]
    for site, problem in alerts[:_MOST_ROWS]:
        yield f"ALERT {_text(site, 40)}: {_text(problem)}"
    if not 0 < len(alerts) <= _MOST_ROWS:
        yield f"{count(len(alerts), 'alert')} in all." if alerts else "No alert is on."
