"""A report from start to end: read the folder, lay out the tables, draw, write, print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from fedro_flwr._util.files import remove
from fedro_flwr._util.words import count, show
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.reporting import clients, figures, style, theorems
from fedro_flwr.reporting.documents import Document, Picture
from fedro_flwr.reporting.exams import Exam, Honest, find_exam
from fedro_flwr.reporting.figures.facets import Chart
from fedro_flwr.reporting.frame import cells_frame, runs_frame
from fedro_flwr.reporting.labels import PARTS, UNSET
from fedro_flwr.reporting.layout import Grid, arrange, choose_axes
from fedro_flwr.reporting.options import values_of
from fedro_flwr.reporting.output import publish
from fedro_flwr.reporting.pooling import caveats, without_idle_keys
from fedro_flwr.reporting.results import to_csv, write_results
from fedro_flwr.reporting.scores import Scores
from fedro_flwr.reporting.table import Table
from fedro_flwr.reporting.terminal import Terminal
from fedro_flwr.settings import NO_ATTACK, ReportOptions, Settings
from fedro_flwr.settings.experiment import DIRICHLET
from fedro_flwr.settings.keys import read
from fedro_flwr.settings.metrics import ACCURACY, LOSS, Metric
from fedro_flwr.store.files import ENDINGS, read_plan
from fedro_flwr.store.layout import (
    CONFIG,
    FIGURES,
    PAGE,
    RESULTS,
    SWEEP,
    TABLE_CSV,
    TABLE_LATEX,
    TABLE_MARKDOWN,
    figure_files,
)
from fedro_flwr.store.reading import Run, find_runs
from fedro_flwr.theory.claims import MEASURES

_ALWAYS_STATED = {"strategy", "attack", "n", "f", "fhat", "data", "rounds", "lr"}
_STATED_WITH_DATA = {"alpha", "model"}


def build(folder: Path, given: Mapping[str, Any]) -> Path:
    runs, plan, problems = survey(folder)
    options = _options(given, plan["report"], runs)
    waiting = [name for name in set(plan["cells"]) if not (folder / name / CONFIG).exists()]
    title = str(plan["experiment"] or folder.resolve().name)
    document = Document(title, [_tally(runs, len(waiting)), _shared_settings(runs)], problems)
    charts = _fill(document, runs, options)

    write_results(folder, runs)
    publish(folder, TABLE_CSV, to_csv(pd.concat([table.sheet for table in document.tables])))
    for name in (TABLE_MARKDOWN, TABLE_LATEX):
        publish(folder, name, document.render(name))
    terminal = Terminal()
    # The tables are printed first, since drawing takes longer than all the rest.
    terminal.show(document)
    pictures = _save(folder, charts)
    about = {"pictures": pictures, "provenance": [*_provenance(runs)], "outcomes": _outcomes(runs)}
    page = publish(folder, PAGE, document.render(PAGE, **about))
    paths = {"Page": page, "Tables": folder / "table.{md,csv,tex}", "Runs": folder / RESULTS}
    terminal.show_paths(paths | ({"Figures": folder / FIGURES} if pictures else {}))
    return page


def survey(folder: Path) -> tuple[list[Run], dict[str, Any], list[str]]:
    """The runs that a folder holds at this moment, its sweep's plan, and what is wrong there."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; give the out= of a run or a sweep")
    problems: list[str] = []
    if not (runs := find_runs(folder, problems)):
        deeper = "".join(
            f"; did you mean {f.parent}?" for f in sorted(folder.glob(f"*/{SWEEP}"))[:1]
        )
        empty = "has no cell that has started" if (folder / SWEEP).exists() else "holds no runs"
        raise UsageError(problems[0] if problems else f"{folder} {empty}{deeper}")
    runs = without_idle_keys(runs)
    for run in runs:
        # This call reads the run's rounds once, so that all figures show the same moment.
        problems += run.all_damage()
        if run.status == "failed":
            problems.append(f"{run.path.resolve().name} failed: {run.measured('error')}")
    problems += caveats(runs)
    return runs, read_plan(folder, problems.append), problems


def _options(
    given: Mapping[str, Any], saved: Mapping[str, Any], runs: Sequence[Run]
) -> ReportOptions:
    """The options that were typed override the options that the sweep saved."""
    given = {name: value for name, value in given.items() if value is not None}
    if new_axes := bool(given.keys() & {"rows", "columns"}):
        # Both saved axes are dropped, since one of them might repeat a key of the typed axis.
        saved = {name: value for name, value in saved.items() if name not in ("rows", "columns")}
    options = read(ReportOptions, {**saved, **given})
    known = {key for run in runs for key in run.settings}
    # A saved axis may name an option that only cells which have not started will set.
    options.check_axes(known, any_option=not new_axes)
    names = options.names or {}
    parts = [{run.settings[key] for run in runs} for key in PARTS]
    known = set(names.values()).union(*parts)
    for key in ("names", "order"):
        for name in getattr(options, key) if key in given else ():
            if name not in known:
                raise unknown("rule or attack", name, known)
    if NO_ATTACK.name in names:
        raise UsageError("names is for rules and attacks, and none is neither")
    for group in parts:
        name, uses = Counter(names.get(part, part) for part in group).most_common(1)[0]
        if uses > 1:
            raise UsageError(f"names would give two rules or attacks the name {name}")
    return options


def _fill(document: Document, runs: Sequence[Run], options: ReportOptions) -> Iterable[Chart]:
    """Add the tables, and return the figures, which are drawn only as they are asked for."""
    charts = list[Iterable[Chart]]()
    for k, (metric, group) in enumerate(_by_metric(runs, options.metric).items()):
        if not options.metric and any({m.name for m in run.metrics} >= MEASURES for run in group):
            frame = runs_frame(group, options)
            document.tables.append(theorems.table(frame))
            charts.append(theorems.charts(frame))
            continue
        if exam := find_exam(group, metric, options):
            grid = exam.grid()
            document.tables += map(exam.summary, grid.tables)
        else:
            cells = cells_frame(runs_frame(group, options), metric, options.axes)
            grid = arrange(cells, *choose_axes(cells, options.rows, options.columns))
        with_paper = options.paper and metric == ACCURACY
        scores = Scores(grid, metric, with_paper)
        document.tables += scores.tables
        if not options.metric:
            document.tables += _further_metrics(grid, group, options, exam)
        # Each of the honest exam's dozens of cases would take three columns.
        if not isinstance(exam, Honest):
            document.tables += clients.tables(grid)
        document.notes += scores.notes()
        charts.append(figures.charts(grid, metric, with_paper, f"-task{k + 1}" if k > 0 else ""))
    document.notes = [*dict.fromkeys(filter(None, [*document.notes, options.note]))]
    return chain(*charts)


def _further_metrics(
    first: Grid, runs: Sequence[Run], options: ReportOptions, exam: Exam | None
) -> Iterator[Table]:
    """The same tables for the other metrics that a task or an attack wants seen."""
    for metric in dict.fromkeys(each for run in runs for each in run.metrics if each.headline):
        having = [run for run in runs if metric in run.metrics]
        if exam and find_exam(having, metric, options):
            grid = replace(exam, runs=having, metric=metric).grid()
        else:
            cells = cells_frame(runs_frame(having, options), metric, options.axes)
            grid = arrange(cells, first.rows, first.columns)
        for table in Scores(grid, metric).tables:
            yield replace(table, sheet=table.sheet.assign(metric=metric.name))


def _by_metric(runs: Sequence[Run], chosen: str | None) -> dict[Metric, list[Run]]:
    """Group the runs by metric. A run that has no metrics yet joins the others on its data."""
    of_data = {run.settings["data"]: run.metrics for run in runs if run.metrics}
    found: dict[Metric, list[Run]] = {}
    for run in runs:
        metrics = run.metrics or of_data.get(run.settings["data"], (ACCURACY,))
        for metric in [each for each in metrics if chosen in (None, each.name)][:1]:
            found.setdefault(metric, []).append(run)
    if not found:
        raise unknown("metric", str(chosen), {each.name for run in runs for each in run.metrics})
    return found


def _tally(runs: Sequence[Run], waiting: int) -> str:
    statuses = Counter(run.status for run in runs) + Counter({"not started": waiting})
    parts = (f"{n} {s}" for s in (*ENDINGS, "unfinished", "not started") if (n := statuses[s]))
    return f"{count(statuses.total(), 'run')}: {', '.join(parts)}"


def _shared_settings(runs: Sequence[Run]) -> str:
    """The main settings and those that were changed, where all runs agree, as they are typed."""
    stated = _ALWAYS_STATED | (_STATED_WITH_DATA if LOSS in runs[0].metrics else set())
    if runs[0].settings["partition"] not in DIRICHLET:
        stated -= {"alpha"}
    defaults = Settings().identity()
    values = {key: values_of(key, runs) for key in runs[0].settings}
    return " ".join(
        f"{key}={show(first)}"
        for key, (first, *others) in values.items()
        if (key in stated or first != defaults.get(key, UNSET)) and all(x == first for x in others)
    )


def _save(folder: Path, charts: Iterable[Chart]) -> list[Picture]:
    pictures = []
    with style.applied():
        for name, caption, figure in charts:
            pictures.append(Picture(name, caption, style.render(figure, "png")))
            publish(folder, f"{FIGURES}/{name}.png", pictures[-1].png)
            publish(folder, f"{FIGURES}/{name}.pdf", style.render(figure, "pdf"))
    # Figures of an earlier report are removed, since they would pass for current ones.
    drawn = [each.name for each in pictures]
    remove(folder, (name for name in figure_files(folder) if Path(name).stem not in drawn))
    return pictures


def _provenance(runs: Sequence[Run]) -> Iterator[str]:
    """Every distinct set of versions and hardware: a sweep may have resumed elsewhere."""
    for key in ("versions", "hardware"):
        records = (record for run in runs if isinstance(record := run.measured(key), dict))
        texts = (", ".join(f"{k} {v}" for k, v in record.items() if v) for record in records)
        yield from (f"{key.capitalize()}: {text}" for text in dict.fromkeys(texts))


def _outcomes(runs: Sequence[Run]) -> Table:
    def line(run: Run) -> list[str]:
        numbers = (show(run.measured(key) or "") for key in ("rounds", "seconds"))
        return [run.path.resolve().name, run.status, run.score(), *numbers]

    columns = ["folder", "status", "result", "rounds done", "seconds"]
    return Table.of_text("", pd.DataFrame(map(line, runs), columns=columns))
