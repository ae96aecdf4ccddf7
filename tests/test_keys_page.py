from pathlib import Path

import pytest

from fedro_flwr.commands.help import default_of
from fedro_flwr.data.options import DataSetOptions, TableOptions
from fedro_flwr.settings import Command, Execution, ReportOptions, Resources, Settings
from fedro_flwr.settings.keys import keys

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"


def table_of(section, prefix=""):
    lines = ["| Key | Default | Meaning | Values |", "|---|---|---|---|"]
    for name, key in keys(section).items():
        default = default_of(section, name)
        lines.append(f"| `{prefix}{name}` | `{default}` | {key.meaning} | {key.values} |")
    return "\n".join(lines) + "\n\n"


@pytest.mark.parametrize(
    ("heading", "section", "prefix"),
    [
        ("The experiment", Settings, ""),
        ("The command", Command, ""),
        ("The command", Execution, ""),
        ("Tables", TableOptions, "data."),
        ("Hugging Face", DataSetOptions, "data."),
        ("Resources", Resources, "resources."),
        ("Reports", ReportOptions, ""),
    ],
)
def test_the_tables_of_keys_are_the_declarations(heading, section, prefix):
    table = table_of(section, prefix)
    below = PAGE.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    assert table in f"{below}\n", f"Under {heading!r}, {PAGE.name} must hold:\n{table}"
