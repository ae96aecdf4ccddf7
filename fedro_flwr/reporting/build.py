"""A report from start to end: read the folder, lay out the tables, draw, write, print."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fedro_flwr._util.files import remove
from fedro_flwr._util.words import count, show
from fedro_flwr.errors import UsageError, unknown
from fedro_flwr.reporting import clients, figures, style, theorems
from fedro_flwr.reporting.documents import Document, Picture
from fedro_flwr.reporting.exams import Honest, find_exam
from fedro_flwr.reporting.figures.facets import Chart
from fedro_flwr.reporting.frame import cells_frame, runs_frame, with_metric
from fedro_flwr.reporting.joint import joined
from fedro_flwr.reporting.labels import PARTS, UNSET
from fedro_flwr.reporting.layout import Grid, arrange, choose_axes
from fedro_flwr.reporting.measures import measure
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

Drawing = Callable[[], Iterable[Chart]]


def build(folder: Path, given: Mapping[str, Any]) -> Path:
    runs, plan, problems = survey(folder)
    options = _options(given, plan["report"], runs)
    waiting = [name for name in set(plan["cells"]) if not (folder / name / CONFIG).exists()]
    title = str(plan["experiment"] or folder.resolve().name)
    document = Document(title, [_tally(runs, len(waiting)), _shared_settings(runs)], problems)
    chosen = []
    for name in dict.fromkeys(options.metric or ()):
        try:
            chosen.append(measure(runs, name))
        except UsageError as error:
            # A metric that the sweep saved may come only from cells which have not started.
            if given.get("metric") is not None:
                raise
            problems.append(str(error))
    drawings = _fill(document, runs, options, chosen)

    write_results(folder, runs)
    publish(folder, TABLE_CSV, to_csv(pd.concat([table.sheet for table in document.tables])))
    for name in (TABLE_MARKDOWN, TABLE_LATEX):
        publish(folder, name, document.render(name))
    terminal = Terminal()
    # The tables are printed first, since drawing takes longer than all the rest.
    terminal.show(document)
    pictures = _save(folder, drawings, options.width)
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


def _fill(
    document: Document, runs: Sequence[Run], options: ReportOptions, chosen: Sequence[Metric]
) -> list[Drawing]:
    """Add the tables, and return the functions that draw the figures."""
    drawings = list[Drawing]()
    for k, (main, group) in enumerate(_by_task(runs, chosen).items()):
        declared = {each.name: each for run in group for each in run.metrics}
        frame = runs_frame(group, options)
        if not chosen and declared.keys() >= MEASURES:
            document.tables.append(theorems.table(frame))
            drawings.append(partial(theorems.charts, frame))
            continue
        # The main metric chooses each step size, so that all metrics describe the same runs.
        if exam := find_exam(group, main, options):
            grid = exam.grid()
            if (first := (chosen or [main])[0]).sign:
                summary = replace(exam, metric=first).summary
                document.tables += (x for x in map(summary, _of(grid, first).tables) if x.labels)
        else:
            cells = cells_frame(frame, main, options.axes)
            grid = arrange(cells, *choose_axes(cells, options.rows, options.columns))
        metrics = chosen or [main, *_beside_the_main(grid, declared)]
        # Several metrics make a table wide, so an exam's longer side then goes down.
        turn = exam and len(metrics) > 1 and len(grid.across) >= len(grid.down)
        shown = replace(grid, rows=grid.columns, columns=grid.rows) if turn else grid
        scores = [
            Scores(_of(shown, each), each, options.paper and each == ACCURACY, options.plus_minus)
            for each in metrics
        ]
        for part, *tables in zip(shown.tables, *(each.tables for each in scores), strict=True):
            document.tables.append(joined(part, metrics, tables))
        for metric in () if chosen else declared.values():
            if metric.headline and metric not in metrics:
                document.tables += _further_tables(grid, metric, options)
        # Each of the honest exam's dozens of cases would take three columns.
        if not isinstance(exam, Honest):
            document.tables += clients.tables(grid)
        document.notes += (note for each in scores for note in each.notes())
        suffix = f"-task{k + 1}" if k > 0 else ""
        grids = {metric: _of(grid, metric) for metric in metrics}
        drawings.append(partial(figures.charts, grids, options.paper, suffix))
    document.notes = [*dict.fromkeys(filter(None, [*document.notes, options.note]))]
    return drawings


def _beside_the_main(grid: Grid, declared: Mapping[str, Metric]) -> list[Metric]:
    """The attack's success shares the main table, unless most of its rows would lack it."""
    if not (success := declared.get("attack_success")):
        return []
    having = grid.having(lambda run: success in run.metrics)
    return [success] if 2 * len(having.down) >= len(grid.down) else []


def _of(grid: Grid, metric: Metric) -> Grid:
    return replace(grid, cells=with_metric(grid.cells, metric))


def _further_tables(grid: Grid, metric: Metric, options: ReportOptions) -> Iterator[Table]:
    """The same tables for another metric that a task or an attack wants seen."""
    if len((having := grid.having(lambda run: metric in run.metrics)).cells):
        having = arrange(with_metric(having.cells, metric), grid.rows, grid.columns)
        for table in Scores(having, metric, plus_minus=options.plus_minus).tables:
            yield replace(table, sheet=table.sheet.assign(metric=metric.name))


def _by_task(runs: Sequence[Run], chosen: Sequence[Metric]) -> dict[Metric, list[Run]]:
    """Group the runs by their main metric, and leave out groups with none of the chosen metrics.

    A run that has no metrics yet joins the others on its data.
    """
    of_data = {run.settings["data"]: run.metrics for run in runs if run.metrics}
    found: dict[Metric, list[Run]] = {}
    for run in runs:
        metrics = run.metrics or of_data.get(run.settings["data"], (ACCURACY,))
        found.setdefault(metrics[0], []).append(run)
    having = {
        main: group
        for main, group in found.items()
        if any(run.measured(metric.name) is not None for run in group for metric in chosen)
    }
    return having or found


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


def _save(folder: Path, drawings: Sequence[Drawing], narrow: float | None) -> list[Picture]:
    """Save the figures at each width, and return those of the full width."""
    pictures, drawn = [], []
    for suffix, width in ({"": style.WIDTH} | ({"-narrow": narrow} if narrow else {})).items():
        with style.applied(width):
            for name, caption, figure in (chart for draw in drawings for chart in draw()):
                drawn.append(name + suffix)
                publish(folder, f"{FIGURES}/{drawn[-1]}.png", png := style.render(figure, "png"))
                publish(folder, f"{FIGURES}/{drawn[-1]}.pdf", style.render(figure, "pdf"))
                if not suffix:
                    pictures.append(Picture(name, caption, png))
    # Figures of an earlier report are removed, since they would pass for current ones.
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
