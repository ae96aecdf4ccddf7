"""A report in the terminal: bold where that can be shown, and plain when piped."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from rich import box, table
from rich.console import Console
from rich.text import Text

from fedro_flwr._util.words import printable
from fedro_flwr.reporting.documents import Document
from fedro_flwr.reporting.labels import FHAT
from fedro_flwr.reporting.table import Entry, Table

MOST_PROBLEMS = 5

_ASCII = {FHAT: "fhat", "α": "alpha", "±": "+-", "−": "-", "–": "-", "†": "!"}
_ASCII_RULE = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"), ascii=True)
_UNLIMITED = 100_000


class Terminal:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True)
        self._box = _ASCII_RULE if self._console.options.ascii_only else box.SIMPLE_HEAD

    def show(self, document: Document) -> None:
        self._say("")
        self._say(document.title, style="bold")
        self._say(*document.summary)
        for each in document.tables:
            self._say("", each.title, style="bold")
            for block in self._blocks(each):
                self._console.print(*block, sep="\n", end="\n\n")
            self._say(*each.plain_notes, style="dim")
        self._say(*document.notes, style="dim")
        more = len(document.problems) - MOST_PROBLEMS
        rest = [f"and {more} more, listed in report.html"] if more > 0 else []
        self._say(*document.problems[:MOST_PROBLEMS], *rest, style="yellow")
        if document.tables[-1].plain_notes or document.notes or document.problems:
            self._say("")

    def show_paths(self, paths: Mapping[str, Path]) -> None:
        for name, path in paths.items():
            self._console.print(Text.assemble((f"{name:9}", "bold"), self._text(str(path))))

    def _blocks(self, whole: Table) -> Iterator[list[Text]]:
        """A table too wide for the terminal continues below, broken between groups of columns."""
        room = self._console.width if self._console.is_terminal else _UNLIMITED
        start, tops = 0, [path[:-1] for path in whole.headings] + [None]
        while start < len(whole.headings):
            stops = range(len(whole.headings), start, -1)
            stops_between_groups = [stop for stop in stops if tops[stop] != tops[stop - 1]]
            for stop in [*stops_between_groups, *stops]:
                if max(map(len, block := self._lines(whole, start, stop))) <= room:
                    break
            yield block
            start = stop

    def _lines(self, whole: Table, start: int, stop: int) -> list[Text]:
        grid = table.Table(box=self._box, show_edge=False, pad_edge=False, collapse_padding=True)
        previous: tuple[str, ...] = ()
        for path in [*((name,) for name in whole.stub), *whole.headings[start:stop]]:
            new = ("" if path[:k] == previous[:k] else path[k - 1] for k in range(1, len(path) + 1))
            grid.add_column(Text("\n").join(map(self._text, new)), no_wrap=True)
            previous = path
        for labels, entries in whole.lines:
            texts = map(partial(self._entry, whole), entries[start:stop], range(start, stop))
            grid.add_row(*map(self._text, labels), *texts)
        rendered = self._console.render_lines(
            grid, self._console.options.update_width(_UNLIMITED), pad=False
        )
        lines = [
            Text.assemble(*((part.text, part.style or "") for part in line)) for line in rendered
        ]
        for line in lines:
            line.rstrip()
        return lines

    def _entry(self, whole: Table, entry: Entry, column: int) -> Text:
        indent = " " * whole.indent(entry, column)
        text = Text(indent) + self._text(entry.text, "bold" if whole.is_strong(entry) else "")
        return text + " " + self._text(entry.detail, "dim") if entry.detail else text

    def _say(self, *lines: str, style: str = "") -> None:
        for line in lines:
            self._console.print(self._text(line, style))

    def _text(self, raw: str, style: str = "") -> Text:
        text, encoding = printable(raw), self._console.encoding
        if not encoding.startswith("utf"):
            for fancy, simple in _ASCII.items():
                text = text.replace(fancy, simple)
        return Text.assemble((text.encode(encoding, "replace").decode(encoding), style))
