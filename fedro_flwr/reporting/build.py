"""A report from start to end: read the folder, lay out the tables, draw, write, print."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from fedro_flwr.reporting import style
from fedro_flwr.reporting.accuracy import Accuracies
from fedro_flwr.reporting.cells import gather, plain
from fedro_flwr.reporting.document import Document, Picture, Table
from fedro_flwr.reporting.figures import NAMES, charts
from fedro_flwr.reporting.figures.chart import Chart
from fedro_flwr.reporting.formats.latex import latex
from fedro_flwr.reporting.formats.markdown import markdown
from fedro_flwr.reporting.formats.page import page
from fedro_flwr.reporting.formats.sheet import table_sheet
from fedro_flwr.reporting.formats.terminal import print_document, print_paths
from fedro_flwr.reporting.grid import arrange, choose_axes
from fedro_flwr.reporting.options import read_options
from fedro_flwr.reporting.output import publish
from fedro_flwr.reporting.results import RESULTS, write_results
from fedro_flwr.reporting.survey import survey
from fedro_flwr.reporting.theorems import theorem_figures, theorem_table
from fedro_flwr.reporting.words import UNSET, show
from fedro_flwr.store import Run
from fedro_flwr.store.identity import DEFAULTS

FIGURES = "figures"

_ALWAYS_STATED = {"strategy", "attack", "n", "f", "fhat", "alpha", "data", "model", "rounds", "lr"}


def build(folder: Path, given: Mapping[str, Any]) -> Path:
    found = survey(folder)
    options = read_options(given, found.options, {k for run in found.runs for k in run.settings})
    write_results(folder, found.runs)

    tables, notes, drawings = list[Table](), list[str](), list[Iterable[Chart]]()
    if learners := [run for run in found.runs if run.settings["data"] != "quadratic"]:
        cells = gather(learners, axes=(options.rows or ()) + (options.columns or ()))
        grids = arrange(cells, *choose_axes(cells, options.rows, options.columns))
        accuracies = Accuracies(grids, options.paper)
        tables += accuracies.tables
        notes += accuracies.notes()
        drawings.append(charts(grids, options.paper))
    if quadratics := [run for run in found.runs if run.settings["data"] == "quadratic"]:
        tables.append(
            Table.of_text("Quadratic clients and the theorems", *theorem_table(quadratics))
        )
        figures = theorem_figures(quadratics).items()
        drawings.append(Chart(name, str(figure.get_label()), figure) for name, figure in figures)
    notes += filter(None, [options.note])
    summary = [found.tally, _shared_settings(found.runs)]
    document = Document(found.name, summary, tables, notes, found.problems)

    publish(folder, "table.md", markdown(document))
    publish(folder, "table.csv", table_sheet(document))
    publish(folder, "table.tex", latex(document))
    print_document(document)  # now, since drawing takes longer than all the rest
    pictures = [_save(folder, chart) for chart in chain(*drawings)]
    _remove_stale(folder, {picture.name for picture in pictures})
    path = publish(folder, "report.html", page(document, pictures, found.runs))
    print_paths(
        {
            "Page": path,
            "Tables": folder / "table.{md,csv,tex}",
            **({"Figures": folder / FIGURES} if pictures else {}),
            "Runs": folder / RESULTS,
        }
    )
    return path


def _shared_settings(runs: Sequence[Run]) -> str:
    """The main settings and those that were changed, where all runs agree, as they are typed."""
    quadratic = runs[0].settings["data"] == "quadratic"
    stated = _ALWAYS_STATED - ({"alpha", "model"} if quadratic else set())
    return " ".join(
        f"{key}={show(plain(value))}"
        for key, value in runs[0].settings.items()
        if (key in stated or value != DEFAULTS.get(key, UNSET))
        and all(run.settings.get(key, UNSET) == value for run in runs)
    )


def _save(folder: Path, chart: Chart) -> Picture:
    png = style.render(chart.figure, "png")
    publish(folder, f"{FIGURES}/{chart.name}.png", png)
    publish(folder, f"{FIGURES}/{chart.name}.pdf", style.render(chart.figure, "pdf"))
    return Picture(chart.name, chart.caption, png)


def _remove_stale(folder: Path, current: set[str]) -> None:
    """Figures of an earlier layout would pass for today's. Files of other names are the user's."""
    ours = re.compile(rf"({'|'.join(NAMES)})(-page\d+)?\.(png|pdf)")
    for file in (folder / FIGURES).glob("*"):
        if ours.fullmatch(file.name) and file.stem not in current:
            file.unlink(missing_ok=True)
