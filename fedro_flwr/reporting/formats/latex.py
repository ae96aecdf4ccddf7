"""LaTeX tables to \\input into a paper."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from fedro_flwr.reporting.document import Document, Entry, Table
from fedro_flwr.reporting.words import printable

_MATHS = {
    "<": "<",
    ">": ">",
    "|": "|",
    "−": "-",
    "±": r"\pm",
    "≤": r"\leq",
    "≥": r"\geq",
    "→": r"\to",
    "×": r"\times",
    "·": r"\cdot",
    "∞": r"\infty",
    "∇": r"\nabla",
    "‖": r"\|",
    "†": r"^\dagger",
    "²": "^2",
    "α": r"\alpha",
    "β": r"\beta",
    "γ": r"\gamma",
    "κ": r"\kappa",
    "μ": r"\mu",
}
_ESCAPES = {
    **{c: rf"\{c}" for c in "#$%&_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # after \\, these would be read as its arguments
    **{c: f"${maths}$" for c, maths in _MATHS.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "–": "--",
}
_HAT = "\N{COMBINING CIRCUMFLEX ACCENT}"


def latex(document: Document) -> str:
    tables = ("\n".join(_table(table, document.notes)) for table in document.tables)
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n\n".join(tables) + "\n"


def _table(table: Table, notes: list[str]) -> Iterator[str]:
    yield r"\begin{table}"
    yield r"\centering"
    yield rf"\caption{{{_escape(' '.join([f'{table.title}.', *table.notes, *notes]))}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{'l' * (len(table.stub) + len(table.columns))}}}"
    yield r"\toprule"
    *groups, lowest = table.headings()
    for level in groups:
        spans = (rf"\multicolumn{{{span}}}{{c}}{{{_escape(text)}}}" for text, span in level)
        yield _row([*[""] * len(table.stub), *spans])
        yield "".join(_rules(level, start=len(table.stub) + 1))
    yield _row(map(_escape, [*table.stub, *(text for text, span in lowest for _ in range(span))]))
    yield r"\midrule"
    stacked = table.wide
    for line in table.lines:
        yield _row([*map(_escape, line.labels), *(_entry(e, stacked) for e in line.entries)])
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield r"\end{table}"


def _rules(level: list[tuple[str, int]], start: int) -> Iterator[str]:
    for text, span in level:
        if text:
            yield rf"\cmidrule(lr){{{start}-{start + span - 1}}}"
        start += span


def _row(fields: Iterable[str]) -> str:
    return " & ".join(fields) + r" \\"


def _entry(entry: Entry, stacked: bool) -> str:
    text = rf"\textbf{{{_escape(entry.text)}}}" if entry.bold else _escape(entry.text)
    if not entry.detail:
        return text
    detail = rf"{{\footnotesize {_escape(entry.detail)}}}"
    if stacked:
        return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\\{detail}\end{{tabular}}"
    return f"{text} {detail}"


def _escape(text: str) -> str:
    def spell(match: re.Match[str]) -> str:
        c, hat = match.groups()
        if hat and c.isalpha():
            return rf"$\hat{{{_MATHS.get(c, c)}}}$"
        return _ESCAPES.get(c, c)

    return re.sub(f"(.)({_HAT})?", spell, unicodedata.normalize("NFC", printable(text)))
