"""A deployment's report: the server's alerts, and all sites against the rounds."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fedro_flwr._util.files import PRIVATE
from fedro_flwr._util.words import count, shorten
from fedro_flwr.reporting.deployment import curves, events
from fedro_flwr.reporting.deployment.history import History, read_history, stretch_of
from fedro_flwr.reporting.documents import Document
from fedro_flwr.reporting.output import publish
from fedro_flwr.reporting.table import Table
from fedro_flwr.reporting.terminal import Terminal
from fedro_flwr.store.layout import PAGE

LATEST = 10  # The number of a site's last votes and shares to average, since single ones swing.
MOST_LINES = 20  # The most undone rounds, and the most lines of the audit trail, in a terminal.
# The terminal's signs for a site's share over FedAvg's, and the ratios at which they change.
SIGNS, RATIOS = "v-=+^", (0.25, 0.75, 1.5, 3)


class Mark(NamedTuple):
    letter: str
    meaning: str


# Where several rounds share a column, it shows the mark that is listed last here.
MARKS = {
    "idle": Mark("_", "not sampled"),
    "used": Mark(".", "used"),
    "banned": Mark("b", "banned"),
    "silent": Mark("s", "silent"),
    "disconnected": Mark("d", "disconnected"),
    "failed": Mark("f", "failed"),
    "alert": Mark("!", "used, under an alert"),
    "rejected": Mark("r", "rejected"),
}


def build(folder: Path) -> Path:
    history = read_history(folder)
    found = events.by_site(history)
    sites = _sites(history, first=[*found])
    summary = _summary(history, len(sites))
    head = Document(folder.resolve().name, summary, history.problems)
    said: dict[str, list[Any]] = {
        "verdict": [*events.verdict(history)],
        "commands": [*events.commands(history, folder)],
        "undone": events.undone(history),
        "trail": events.audit_trail(history),
    }
    terminal = Terminal()
    terminal.show(_for_terminal(head, history, sites, found, said))
    page = publish(folder, PAGE, _page(head, history, sites, found, said), PRIVATE)
    terminal.show_paths({"Page": page})
    return page


def _for_terminal(
    head: Document,
    history: History,
    sites: pd.DataFrame,
    found: dict[str, list[str]],
    said: dict[str, list[Any]],
) -> Document:
    stretches = history.stretches(40)
    shown, marks, notes = _excerpt(history, sites, 30, stretches)
    lines = [*head.summary, "", *said["verdict"]]
    lines += [f"- {site}: {words}" for site in shown.index for words in found.get(site, ())]
    lines += [f"{purpose}: {command}" for purpose, command in said["commands"]]
    undone = [f"- {rounds}: {why}" for rounds, why in said["undone"]]
    trail = [f"- {t}, {who}: {what}{why and ': '}{why}" for t, who, what, why in said["trail"]]
    for title, items in (("Rounds undone", undone), ("Audit trail", trail)):
        if items:
            lines += ["", f"{title}:", *(shorten(item, 400) for item in items[:MOST_LINES])]
        if len(items) > MOST_LINES:
            lines.append(f"and {len(items) - MOST_LINES:,} more, listed in {PAGE}")
    strips = marks.map(lambda mark: MARKS[mark].letter).agg("".join, axis=1)
    notes = [", ".join(map(" ".join, MARKS.values())), *notes]
    tables = [*_share_strips(history, [*found], stretches)]
    tables.append(Table.of_text("Sites", shown.assign(rounds=strips)))
    return replace(head, summary=lines, tables=tables, notes=notes)


def _share_strips(history: History, first: list[str], stretches: range) -> Iterator[Table]:
    table = curves.shares(history, stretches)
    if (ratios := (table.share / table.fedavg_share).dropna()).empty:
        return
    signs = ratios.map(lambda ratio: SIGNS[bisect(RATIOS, ratio)]).unstack(fill_value="_")
    order = curves.farthest_first(table, first)
    strips = signs.reindex(index=order[:10], columns=stretches, fill_value="_").agg("".join, axis=1)
    lines = [*strips.items()]
    notes = ["v under 1/4, - under 3/4, = about the same, + over 1.5 times, ^ over 3 times, _ none"]
    undone = curves.undone_marks(history, stretches)
    if marked := {t: cause[0] for cause, rounds in undone.items() for t in rounds}:
        lines.append(("(undone)", "".join(marked.get(t, ".") for t in stretches)))
        notes.append("c undone by the sites' check, r rolled back to here")
    if len(order) > len(strips):
        notes.append(f"Only {len(strips)} sites are shown: those with alerts, then the farthest.")
    text = pd.DataFrame(
        lines, columns=["site", f"rounds {stretches.start} to {stretches.stop - 1}"]
    )
    yield Table.of_text("Shares beside FedAvg's", text, notes=notes)


def _page(
    head: Document,
    history: History,
    sites: pd.DataFrame,
    found: dict[str, list[str]],
    said: dict[str, list[Any]],
) -> str:
    stretches = history.stretches(100)
    shown, marks, notes = _excerpt(history, sites, 500, stretches)
    table = curves.shares(history, stretches)
    order = curves.farthest_first(table, [*found])[: len(shown)]
    reported = {"training": history.training, "evaluation": history.evaluation}
    undone = curves.undone_marks(history, stretches)
    return replace(head, tables=[Table.of_text("Sites", shown)], notes=notes).render(
        "deployment.html",
        **said,
        suspects=[*found.items()][: len(shown)],
        marks=marks,
        legend=MARKS,
        stretches=stretches,
        shares=[curves.share_chart(site, table.loc[site], stretches) for site in order],
        metrics={k: [*curves.metric_charts(rows, stretches)] for k, rows in reported.items()},
        lately=curves.LATELY,
        cuts={k: [curves.across(t, stretches) for t in v] for k, v in undone.items() if v},
    )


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
        rounds = count(len(history.undone), "round")
        lines.append(f"By the sites' check, {rounds} undone, last round {t:,}: {why}.")
    if history.saved:
        lines.append(f"Saved rounds: {', '.join(map(str, history.saved))}.")
    return [*lines, *events.shadow(history)]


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
    history: History, sites: pd.DataFrame, most_sites: int, stretches: range
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The first sites, their marks by stretch of rounds, and the notes on both tables."""
    shown, rows = sites[:most_sites], history.training
    mark = rows.status.mask(rows.alert & (rows.status == "used"), "alert")
    gravity = mark.map({name: k for k, name in enumerate(MARKS)})
    gravest = gravity.groupby([rows.name, stretch_of(rows["round"], stretches)]).max().unstack()
    grid = gravest.reindex(index=shown.index, columns=stretches).fillna(0).astype(int)

    notes = [
        "Length is that of a site's update over the round's median. Agreement is the cosine "
        "between the sum of its updates and the model's whole movement."
    ]
    if "share" in sites:
        notes.append(
            "Share is a site's part in the result, beside what FedAvg would give it. Shares and "
            f"votes are means of a site's last {LATEST}."
        )
    if stretches.step > 1:
        notes.append(f"Each mark is the gravest of {stretches.step} rounds.")
    if len(sites) > len(shown):
        notes.append(f"Only the first {len(shown)} of {len(sites):,} sites are shown.")
    return shown, grid.map([*MARKS].__getitem__), notes
