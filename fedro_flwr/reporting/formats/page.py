"""report.html: one file that needs no other, no network and no script."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from fedro_flwr.reporting.cells import plain
from fedro_flwr.reporting.document import Document, Entry, Picture, Table
from fedro_flwr.reporting.words import printable
from fedro_flwr.store import Run

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(document: Document, pictures: Sequence[Picture], runs: Sequence[Run]) -> str:
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", document.title),
        f"<style>\n{files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
        "<main>",
        _tag("h1", document.title),
        *(_tag("p", line, 'class="summary"') for line in document.summary),
        *(part for table in document.tables for part in (_tag("h2", table.title), *_table(table))),
        _list(document.notes, "notes"),
        _list(document.problems, "problems"),
        _tag("h2", "Figures") if pictures else "",
        *map(_figure, pictures),
        _tag("h2", "Runs"),
        _list(_provenance(runs), "notes"),
        "<details><summary>Each run's folder and outcome</summary>",
        *_table(Table.of_text("", _RUN_HEADER, map(_run_row, runs))),
        "</details>\n</main>\n</html>\n",
    ]
    return "\n".join(filter(None, parts))


def _table(table: Table) -> Iterator[str]:
    levels = table.headings()
    yield f'<div class="scroll{" wide" * table.wide}" tabindex="0"><table><thead>'
    for depth, level in enumerate(levels):
        stub = [_tag("th", name, f'rowspan="{len(levels)}"') for name in table.stub if not depth]
        spans = (_tag("th", text, f'scope="col" colspan="{span}"') for text, span in level)
        yield f"<tr>{''.join([*stub, *spans])}</tr>"
    yield "</thead><tbody>"
    for line in table.lines:
        labels = (_tag("th", label, 'scope="row"') for label in line.labels)
        yield f"<tr>{''.join([*labels, *map(_entry, line.entries)])}</tr>"
    yield "</tbody></table></div>"
    yield _list(table.notes, "notes")


def _entry(entry: Entry) -> str:
    detail = f" {_tag('small', entry.detail)}" if entry.detail else ""
    return f"<td>{_tag('b', entry.text) if entry.bold else _escape(entry.text)}{detail}</td>"


def _figure(picture: Picture) -> str:
    source = f"data:image/png;base64,{b64encode(picture.png).decode()}"
    width = int.from_bytes(picture.png[16:20]) * 2 // 3  # PNG's own header; shown a little smaller
    image = f'<img alt="{_escape(picture.caption)}" width="{width}" src="{source}">'
    caption = f"{_escape(picture.caption)} {_tag('code', f'figures/{picture.name}.pdf')}"
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


_RUN_HEADER = ("folder", "status", "accuracy (%)", "rounds done", "seconds")


def _run_row(run: Run) -> list[str]:
    result = run.result or {}
    seconds = result.get("seconds")
    return [
        run.path.resolve().name,
        run.status,
        "" if run.accuracy is None else f"{100 * run.accuracy:.2f}",
        str(result.get("rounds", "")),
        f"{seconds:.1f}" if isinstance(seconds, int | float) else "",
    ]


def _provenance(runs: Sequence[Run]) -> Iterator[str]:
    """Every distinct set of versions and hardware: a sweep may have resumed elsewhere."""
    for key in ("versions", "hardware"):
        records = (run.result.get(key) for run in runs if run.result)
        texts = (
            ", ".join(f"{name} {plain(value)}" for name, value in record.items() if value)
            for record in records
            if record and isinstance(record, dict)
        )
        yield from (f"{key.capitalize()}: {text}" for text in dict.fromkeys(texts))


def _list(items: Iterable[str], kind: str) -> str:
    content = "".join(_tag("li", item) for item in items)
    return content and f'<ul class="{kind}">{content}</ul>'


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{f'{name} {attributes}'.strip()}>{_escape(text)}</{name}>"


def _escape(text: str) -> str:
    return escape(printable(text))
