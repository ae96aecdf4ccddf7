"""Each format shows the same table, and none lets a run folder's text act."""

import csv
import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from fedro_flwr.reporting.documents import Document, Picture
from fedro_flwr.reporting.results import to_csv
from fedro_flwr.reporting.table import Entry, Table
from fedro_flwr.reporting.terminal import Terminal
from tests.reporting.folders import outcome
from tests.reporting.test_scores import tabulate

HEADINGS = [(f"f = {f}", f"α = {a}") for f in (0, 4) for a in (1, 10)]
ENTRIES = [Entry("65.25", "(−4.75)"), Entry("failed"), Entry("70.00", bold=True), Entry("9.00†")]
TABLE = Table("Accuracy (%)", ("f̂",), [("4",)], HEADINGS, pd.DataFrame([ENTRIES]), pd.DataFrame())
DOCUMENT = Document("sweep", ["4 runs"], [], [TABLE], ["Mean ± spread."])


def saying(text):
    """A document with `text` in every place that takes any."""
    entries = pd.DataFrame([[Entry(text, text)]])
    table = Table(text, (text,), [(text,)], [(text, text)], entries, pd.DataFrame(), [text])
    return Document(text, [text], [text], [table], [text])


def markdown(document):
    return document.render("table.md")


def latex(document):
    return document.render("table.tex")


def print_document(document):
    Terminal().show(document)


def test_markdown():
    assert markdown(DOCUMENT).splitlines()[6:9] == [
        "| f̂ | f = 0, α = 1 | f = 0, α = 10 | f = 4, α = 1 | f = 4, α = 10 |",
        "| :-- | :-- | :-- | :-- | :-- |",
        "| 4 | 65.25 (−4.75) | failed | **70.00** | 9.00† |",
    ]


def test_markdown_escapes_markup_but_leaves_names_readable():
    text = markdown(saying("<b>|![x](http://y) _z_\n# krum_nnm"))
    assert text.splitlines()[0] == r"# \<b\>\|![x]\(http\://y) \_z\_ \# krum_nnm"
    assert "<b>" not in text
    assert "](" not in text


def test_latex():
    text = latex(DOCUMENT)
    assert text.isascii()
    assert (
        r"\caption{Accuracy (\%). Underlined: $\hat{f}$ = f. Mean \ensuremath{\pm} spread.}" in text
    )
    assert r"\label{tab:sweep-1}" in text
    assert r" & \multicolumn{2}{c}{f = 0} & \multicolumn{2}{c}{f = 4} \\" in text
    assert r"\cmidrule(lr){2-3}\cmidrule(l){4-5}" in text
    assert r"$\hat{f}$ & \ensuremath{\alpha} = 1 & " in text
    assert r"4 & 65.25 {\scriptsize (\ensuremath{-}4.75)} & failed & \underline{70.00}" in text
    assert r"& 9.00$\dagger$ \\" in text


def test_latex_spells_names_as_a_paper_does_and_sets_the_best_in_bold():
    scores = {("krum_nnm", "alie"): 0.7, ("krum_nnm", "opt_ipm"): 0.4}
    scores |= {("cwtm", "alie"): 0.6, ("cwtm", "opt_ipm"): 0.5}
    runs = [
        outcome(x, strategy=rule, attack=attack, seed=seed)
        for (rule, attack), x in scores.items()
        for seed in range(2)
    ]
    text = latex(Document("", [], [], tabulate(runs).tables))
    text = text.replace(r" {\scriptsize \ensuremath{\pm} 0.00}", "")
    assert r"rule & ALIE & Opt IPM & worst case \\" in text
    assert (
        r"Krum\ensuremath{\circ}NNM & \textbf{70.00} & 40.00 & 40.00 {\scriptsize Opt IPM}" in text
    )
    assert r"CWTM & 60.00 & \textbf{50.00} & \textbf{50.00} {" in text


def sized(rows, columns):
    """A table in which every entry is another number."""
    numbers = np.arange(rows * columns).reshape(rows, columns)
    entries = pd.DataFrame(numbers).map(lambda k: Entry(f"{10 + k / 100:.2f}", "± 10.25"))
    headings = [(f"attack {x // 2}", "AB"[x % 2]) for x in range(columns)]
    labels = [(f"rule {y}",) for y in range(rows)]
    return Document("", [], [], [Table("T", ("rule",), labels, headings, entries, pd.DataFrame())])


SIZES = [(5, 2), (5, 6), (5, 12), (12, 20), (100, 4), (50, 14)]


@pytest.mark.parametrize(("rows", "columns"), SIZES)
def test_latex_shows_each_entry_once_however_a_table_is_broken(rows, columns):
    text = latex(sized(rows, columns))
    shown = re.findall(r"(\d\d\.\d\d)(?: |\\\\\[-3pt\])\{\\scriptsize", text)
    assert sorted(shown) == [f"{10 + k / 100:.2f}" for k in range(rows * columns)]
    assert (r"\begin{table*}" in text) == (columns > 2)
    assert text.count(r"\label") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_tables_fit_a_paper_of_two_columns_without_shrinking_much(tmp_path):
    start = (
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}"
        r"\setlength\textwidth{6.75in}\setlength\textheight{9in}"
        r"\newcommand\resizebox[3]{\sbox0{#3}\typeout{WIDTHS \the\wd0 \the\linewidth}\box0}"
    )
    tables = "".join(latex(sized(*size)) + r"\clearpage" for size in SIZES)
    (tmp_path / "paper.tex").write_text(rf"{start}\begin{{document}}{tables}\end{{document}}")
    log = subprocess.check_output(["pdflatex", "paper"], cwd=tmp_path, input=b"").decode("latin1")
    widths = re.findall(r"WIDTHS ([\d.]+)pt([\d.]+)pt", log)
    assert len(widths) > len(SIZES)
    assert max(float(table) / float(room) for table, room in widths) < 1.1
    assert "too large" not in log


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(tmp_path):
    tables = latex(DOCUMENT) + latex(saying("\\input{x} ^^5c a_b & 5% [1] * <|> Zürich"))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")
    assert (tmp_path / "paper.pdf").exists()


def test_latex_runs_no_command():
    text = latex(saying("\\input{x} ^^5c a_b & 5%"))
    assert r"\input" not in text
    assert "^^" not in text
    assert r"\textbackslash{}input\{x\} \textasciicircum{}\textasciicircum{}5c a\_b \& 5\%" in text


def test_csv_gives_every_number_a_field():
    runs = [outcome(0.7, fhat=4), outcome(0.6525, fhat=5), outcome(0, "failed", fhat=5, alpha=10)]
    assert to_csv(tabulate(runs).tables[0].sheet).splitlines() == [
        "fhat,alpha=1,alpha=1 drop,alpha=10,alpha=10 status",
        "4,70.0,,,missing",
        "5,65.25,-4.75,,failed",
    ]


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("=1+1", "'=1+1"),
        ("\t@SUM(A1)", "'@SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("x;+1*2", "x;'+1*2"),
        ("a\r=1", "a =1"),
        ("-1.5e-07", "-1.5e-07"),
    ],
)
def test_csv_holds_no_formula(text, stored):
    assert list(csv.reader(io.StringIO(to_csv(pd.DataFrame([{text: text}]))))) == [
        [stored],
        [stored],
    ]


def test_the_page_gains_no_tag_or_attribute_from_its_text():
    def structure(text):
        found = []
        parser = HTMLParser()
        parser.handle_starttag = lambda tag, attrs: found.append((tag, [a for a, _ in attrs]))
        document, pictures = saying(text), [Picture(text, text, bytes(24))]
        about = {"pictures": pictures, "provenance": [text], "outcomes": document.tables[0]}
        parser.feed(document.render("report.html", **about))
        return found

    assert structure('</title>"><script>x</script><img onerror="x') == structure("harmless")


def test_piped_output_is_plain_and_aligned(capsys):
    print_document(DOCUMENT)
    assert capsys.readouterr().out.splitlines()[5:9] == [
        "   f = 0                  f = 4",
        "f̂  α = 1          α = 10  α = 1  α = 10",
        "─" * 39,
        "4  65.25 (−4.75)  failed  70.00  9.00†",
    ]


def test_the_terminal_gets_no_escape_sequence_or_markup(capsys):
    print_document(saying("\x1b[2J\x9b\u202e[red]:smile:"))
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip("─")]
    assert len(lines) == 8
    assert all(line.isascii() and "?[2J??[red]:smile:" in line for line in lines)


def test_a_narrow_terminal_breaks_the_table_between_groups(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "34")
    print_document(DOCUMENT)
    lines = capsys.readouterr().out.splitlines()
    assert [re.findall(r"f = \d", line) for line in lines if "f = " in line] == [
        ["f = 0"],
        ["f = 4"],
    ]


def test_a_terminal_without_unicode_gets_ascii(monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    print_document(DOCUMENT)
    out.flush()
    assert b"fhat  alpha = 1" in out.buffer.getvalue()
