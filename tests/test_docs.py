import doctest
import re
from importlib import import_module
from inspect import getdoc, signature
from pathlib import Path

import pytest
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp.strategy import FedAvg

from fedro_flwr.commands.help import default_of
from fedro_flwr.settings import Command, Execution, ReportOptions, Resources, Settings
from fedro_flwr.settings.keys import keys
from fedro_flwr.strategies import FedRo

ROOT = Path(__file__).parents[1]
SOURCES = [f for top in ("fedro_flwr", "strategies", "clients") for f in (ROOT / top).rglob("*.py")]
WITH_EXAMPLES = {
    ".".join(f.relative_to(ROOT).with_suffix("").parts).removeprefix("fedro_flwr.")
    for f in SOURCES
    if ">>> " in f.read_text("utf-8")
} ^ {"lab.__init__", "lab.results", "strategies.message.named"}
PUBLIC = "aggregators attacks clients lab reporting strategies strategies.message theory"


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
def test_all_that_is_public_is_in_the_reference_with_its_arguments_and_an_example(module):
    package = import_module(f"fedro_flwr.{module}")
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    inherited = {*signature(LegacyFedAvg).parameters, *signature(FedAvg).parameters, "fhat"}
    for name in package.__all__:
        text, public = getdoc(getattr(package, name)), getattr(package, name)
        assert re.search(rf"::: fedro_flwr\.{module.partition('.')[0]}\.{name}\n", pages), name
        assert "Examples:\n    >>> " in text, name
        if not name.endswith(("Result", "Record")):  # whose attributes are described instead
            is_strategy = module.startswith("strategies")
            text += getdoc(FedRo) if is_strategy else ""
            arguments = signature(public).parameters.keys() - (inherited if is_strategy else set())
            assert arguments <= {*re.findall(r"\n    \**(\w+): ", text)}, name


@pytest.mark.parametrize(
    "page",
    [
        *sorted(ROOT.glob("*.md")),
        *sorted(ROOT.glob("docs/**/*.md")),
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


def test_the_app_of_the_first_tutorial_is_valid_before_and_after_its_change(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    page = (ROOT / "docs/protect.md").read_text("utf-8")
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names := {})
    names["strategy"].close()
    assert (tmp_path / "protect/state/banned.txt").exists()
