"""A deployment's report: the server's alerts, and all sites against the rounds."""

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

LATEST = 10  # So many of a site's votes and shares are averaged, since a single one may swing.


class Mark(NamedTuple):
    letter: str
    meaning: str


# Where several rounds share a column, the last of these that applies is shown.
MARKS = {
    "idle": Mark("_", "not sampled"),
    "used": Mark(".", "used"),
    "banned": Mark("b", "banned"),
    "silent": Mark("s", "silent"),
    "failed": Mark("f", "failed"),
    "alert": Mark("!", "used, under an alert"),
    "rejected": Mark("r", "rejected"),
}


class Room(NamedTuple):
    sites: int
    columns: int


_TERMINAL, _PAGE = Room(sites=30, columns=40), Room(sites=500, columns=100)


def build(folder: Path) -> Path:
    history = read_history(folder)
    found, verdict = [*events.by_site(history).items()], [*events.verdict(history)]
    sites = _sites(history, first=[site for site, _ in found])
    title, summary = folder.resolve().name, _summary(history, len(sites))

    marks = _marks(history, sites.index[: _TERMINAL.sites], _TERMINAL.columns)
    strips = marks.map(lambda mark: MARKS[mark].letter).agg("".join, axis=1)
    table = Table.of_text("Sites", sites[: _TERMINAL.sites].assign(rounds=strips))
    told = [f"- {site}: {words}" for site, evidence in found[: len(marks)] for words in evidence]
    notes = ["   ".join(map(" ".join, MARKS.values())), *_notes(marks, sites)]
    terminal = Terminal()
    terminal.show(
        Document(title, [*summary, "", *verdict, *told], history.problems, [table], notes)
    )

    marks = _marks(history, sites.index[: _PAGE.sites], _PAGE.columns)
    table = Table.of_text("Sites", sites[: _PAGE.sites])
    document = Document(title, summary, history.problems, [table], _notes(marks, sites))
    more = {"verdict": verdict, "suspects": found[: _PAGE.sites], "marks": marks, "legend": MARKS}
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


def _marks(history: History, sites: pd.Index, most: int) -> pd.DataFrame:
    """Sites against stretches of rounds, which are named by their first."""
    rows, rounds = history.training, [entry.round for entry in history.rounds]
    width = -(-len(rounds) // most)
    stretch = {t: rounds[k - k % width] for k, t in enumerate(rounds)}
    mark = rows.status.mask(rows.alert & (rows.status == "used"), "alert")
    gravity = mark.map({name: k for k, name in enumerate(MARKS)})
    gravest = gravity.groupby([rows.name, rows["round"].map(stretch)]).max().unstack()
    grid = gravest.reindex(index=sites, columns=rounds[::width]).fillna(0).astype(int)
    return grid.map([*MARKS].__getitem__)


def _notes(marks: pd.DataFrame, sites: pd.DataFrame) -> list[str]:
    notes = [
        "Length is that of a site's update over the round's median. Agreement is the cosine "
        "between the sum of its updates and the model's whole movement."
    ]
    if "share" in sites:
        notes.append(
            "Share is a site's part in the result, beside what FedAvg would give it. Shares and "
            f"votes are means of a site's last {LATEST}."
        )
    if len(marks.columns) > 1 and (width := marks.columns[1] - marks.columns[0]) > 1:
        notes.append(f"Each mark is the gravest of {width} rounds.")
    if len(sites) > len(marks):
        notes.append(f"Only the first {len(marks)} of {len(sites):,} sites are shown.")
    return notes
