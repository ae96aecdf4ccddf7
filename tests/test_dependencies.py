import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_that_is_imported_is_declared():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folders = ("fedro_flwr", "strategies", "clients", "hydra_plugins")
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    others = imported - sys.stdlib_module_names - {"fedro_flwr", "hydra_plugins"}
    others.add("sklearn")  # only its file of digits is read
    providers = packages_distributions()
    assert {plain(providers[name][0]) for name in others} == {*map(plain, project["dependencies"])}
