import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [f for top in ("fedro_flwr", "strategies", "clients") for f in (ROOT / top).rglob("*.py")]
WITH_EXAMPLES = {
    ".".join(f.relative_to(ROOT).with_suffix("").parts).removeprefix("fedro_flwr.")
    for f in SOURCES
    if ">>>" in f.read_text("utf-8")
}


@pytest.mark.parametrize("module", sorted(WITH_EXAMPLES))
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(import_module(f"fedro_flwr.{module}"))
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
