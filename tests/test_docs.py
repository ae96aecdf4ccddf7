import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

from fedro_flwr.commands.help import default_of
from fedro_flwr.settings import Command, Execution, ReportOptions, Resources, Settings
from fedro_flwr.settings.keys import keys
from fedro_flwr.tasks.data.options import TableOptions

ROOT = Path(__file__).parents[1]
SOURCES = [f for top in ("fedro_flwr", "strategies", "clients") for f in (ROOT / top).rglob("*.py")]
WITH_EXAMPLES = {
    ".".join(f.relative_to(ROOT).with_suffix("").parts).removeprefix("fedro_flwr.")
    for f in SOURCES
    if ">>> " in f.read_text("utf-8")
} ^ {"lab", "strategies.message.named"}
PUBLIC = "aggregators attacks clients lab reporting strategies strategies.message theory"
RESULTS = {
    "Result",
    "RedTeamResult",
    "RoundRecord",
    "NodeRecord",
    "ShadowRecord",
}  # which users are given, and never make


@pytest.mark.parametrize("module", sorted(WITH_EXAMPLES))
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    """Those of `lab` need Ray, and run with the sweeps. The two `named` share theirs."""
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(
        import_module(f"fedro_flwr.{module}".removesuffix(".__init__"))
    )
    assert attempted
    assert not failed


@pytest.mark.parametrize("module", PUBLIC.split())
def test_all_that_is_public_has_an_example(module):
    package = import_module(f"fedro_flwr.{module}")
    assert {n for n in package.__all__ if ">>> " not in getattr(package, n).__doc__} <= RESULTS


@pytest.mark.parametrize(
    "page",
    [
        *sorted(ROOT.glob("*.md")),
        *sorted(ROOT.glob("docs/*.md")),
        *sorted(ROOT.glob("examples/*/*.md")),
    ],
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def table_of(section, prefix=""):
    lines = ["| Key | Default | Meaning | Values |", "|---|---|---|---|"]
    for name, key in keys(section).items():
        default = default_of(section, name)
        lines.append(f"| `{prefix}{name}` | `{default}` | {key.meaning} | {key.values} |")
    return "\n".join(lines) + "\n\n"


@pytest.mark.parametrize(
    ("page", "section", "prefix"),
    [
        ("running.md", Settings, ""),
        ("running.md", Command, ""),
        ("running.md", Execution, ""),
        ("data.md", TableOptions, "data."),
        ("sweeps.md", Resources, "resources."),
        ("reports.md", ReportOptions, ""),
    ],
)
def test_the_tables_of_keys_are_the_declarations(page, section, prefix):
    table = table_of(section, prefix)
    assert table in (ROOT / "docs" / page).read_text("utf-8"), f"{page} must hold:\n{table}"


def test_the_help_explains_every_key(command):
    status, out, _ = command("--help")
    words = " ".join(out.split())
    assert status == 0
    for section in (Settings, Command, Execution, Resources, ReportOptions):
        for name, key in keys(section).items():
            assert f"{name}={default_of(section, name)} {key.meaning.replace('`', '')}" in words


@pytest.mark.parametrize("page", ["development.md", "theory.md"])
def test_the_files_that_a_page_names_exist(page):
    named = re.findall(r"`(\w+/[\w/]+\.(?:py|yaml))`", (ROOT / "docs" / page).read_text("utf-8"))
    assert named
    for name in named:
        assert any((ROOT / top / name).exists() for top in (".", "fedro_flwr", "tests")), name
