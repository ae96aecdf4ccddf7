"""A deployment's report: the server's alerts, and all sites against the rounds."""

from math import ceil
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fedro_flwr._util.files import PRIVATE
from fedro_flwr._util.words import count
from fedro_flwr.reporting.deployment import curves, events
from fedro_flwr.reporting.deployment.history import History, read_history
from fedro_flwr.reporting.documents import Document
from fedro_flwr.reporting.output import publish
from fedro_flwr.reporting.table import Table
from fedro_flwr.reporting.terminal import Terminal
from fedro_flwr.store.layout import PAGE

LATEST = 10  # The number of a site's last votes and shares to average, since single ones swing.


class Mark(NamedTuple):
    letter: str
    meaning: str


# Where several rounds share a column, it shows the mark that is listed last here.
MARKS = {
    "idle": Mark("_", "not sampled"),
    "used": Mark(".", "used"),
    "banned": Mark("b", "banned"),
    "silent": Mark("s", "silent"),
    "failed": Mark("f", "failed"),
    "alert": Mark("!", "used, under an alert"),
    "rejected": Mark("r", "rejected"),
}


def build(folder: Path) -> Path:
    history = read_history(folder)
    found, verdict = [*events.by_site(history).items()], [*events.verdict(history)]
    sites = _sites(history, first=[site for site, _ in found])
    title, summary = folder.resolve().name, _summary(history, len(sites))

    shown, marks, notes = _excerpt(history, sites, most_sites=30, most_columns=40)
    strips = marks.map(lambda mark: MARKS[mark].letter).agg("".join, axis=1)
    table = Table.of_text("Sites", shown.assign(rounds=strips))
    told = [f"- {site}: {words}" for site, evidence in found[: len(marks)] for words in evidence]
    notes = ["   ".join(map(" ".join, MARKS.values())), *notes]
    terminal = Terminal()
    terminal.show(
        Document(title, [*summary, "", *verdict, *told], history.problems, [table], notes)
    )

    shown, marks, notes = _excerpt(history, sites, most_sites=500, most_columns=100)
    document = Document(title, summary, history.problems, [Table.of_text("Sites", shown)], notes)
    more = {"verdict": verdict, "suspects": found[: len(shown)], "marks": marks, "legend": MARKS}
    more["pictures"] = [*curves.pictures(history)]
    page = publish(folder, PAGE, document.render("deployment.html", **more), PRIVATE)
    terminal.show_paths({"Page": page})
    return page


def _summary(history: History, sites: int) -> list[str]:
    first, last = history.rounds[0], history.rounds[-1]
    lines = [
        f"{count(sites, 'site')} in rounds {first.round:,} to {last.round:,}. "
        f"The last ended at {events.when(last.time)}."
    ]
    if kept := [entry for entry in history.rounds if entry.kept]:
        lines.append(
            f"The model did not move in {count(len(kept), 'round')}, last in round "
            f"{kept[-1].round:,}: {kept[-1].kept}"
        )
    if history.undone:
        t, why = max(history.undone.items())
        lines.append(f"{count(len(history.undone), 'round')} undone, last round {t:,}: {why}.")
    if history.saved:
        lines.append(f"Saved rounds: {', '.join(map(str, history.saved))}.")
    return [*lines, *events.rollbacks(history), *events.shadow(history)]


def _sites(history: History, first: list[str]) -> pd.DataFrame:
    """A line of text for each site."""
    rows = history.training
    by_site = rows.groupby("name")
    statuses = pd.crosstab(rows.name, rows.status).sort_index(axis=1, key=lambda s: s != "used")
    numbers = {"length": by_site["size"].median(), "agreement": by_site.agreement.last()}
    for column, heading in {"share": "share", "fedavg_share": "FedAvg's", "trust": "vote"}.items():
        if len(latest := rows.dropna(subset=column).groupby("name").tail(LATEST)):
            numbers[heading] = latest.groupby("name")[column].mean().round(3)
    texts = pd.DataFrame(numbers).map("{:z.3g}".format, na_action="ignore")
    order = [*dict.fromkeys([*first, *statuses.index])]
    sites = statuses.astype(str).join(texts.astype(object)).reindex(order).fillna("")
    return sites.assign(site=order)[["site", *sites]]


def _excerpt(
    history: History, sites: pd.DataFrame, most_sites: int, most_columns: int
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The first sites, their marks by stretch of rounds, and the notes on both tables."""
    shown, rows = sites[:most_sites], history.training
    rounds = [entry.round for entry in history.rounds]
    width = ceil(len(rounds) / most_columns)
    stretch = {t: rounds[k - k % width] for k, t in enumerate(rounds)}
    mark = rows.status.mask(rows.alert & (rows.status == "used"), "alert")
    gravity = mark.map({name: k for k, name in enumerate(MARKS)})
    gravest = gravity.groupby([rows.name, rows["round"].map(stretch)]).max().unstack()
    grid = gravest.reindex(index=shown.index, columns=rounds[::width]).fillna(0).astype(int)

    notes = [
        "Length is that of a site's update over the round's median. Agreement is the cosine "
        "between the sum of its updates and the model's whole movement."
    ]
    if "share" in sites:
        notes.append(
            "Share is a site's part in the result, beside what FedAvg would give it. Shares and "
            f"votes are means of a site's last {LATEST}."
        )
    if width > 1:
        notes.append(f"Each mark is the gravest of {width} rounds.")
    if len(sites) > len(shown):
        notes.append(f"Only the first {len(shown)} of {len(sites):,} sites are shown.")
    return shown, grid.map([*MARKS].__getitem__), notes
