"""The command line of `python -m fedro_flwr.report`."""

from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path

from fedro_flwr.commands.exits import exit_status
from fedro_flwr.errors import UsageError, normalise
from fedro_flwr.reporting import HAS_LAB, report

USAGE = (
    "usage: python -m fedro_flwr.report DIR [rows=KEY,...] [columns=KEY,...] [metric=NAME,...] "
    "[width=column]"
)
ABOUT = (
    "Writes the tables, figures and report.html of the run or sweep in DIR, finished or not.\n"
    "If DIR is a strategy's folder=, it shows the sites, and which of them deserve a look."
)


def main(words: Sequence[str]) -> int:
    return exit_status(_help if {"-h", "--help"} & set(words) else lambda: _report(words))


def _help() -> None:
    print(USAGE, ABOUT, sep="\n\n", end="\n\n")
    if not HAS_LAB:
        print("Runs, sweeps and their options need the full package, fedro-flwr.")
        return
    from fedro_flwr.commands.help import describe_keys
    from fedro_flwr.settings import ReportOptions

    print(describe_keys(ReportOptions))


def _report(words: Sequence[str]) -> None:
    folders = [word for word in words if "=" not in word or Path(word).is_dir()]
    if len(folders) != 1:
        raise UsageError(f"give one folder, not {len(folders)}; {USAGE}")
    pairs = (word.partition("=") for word in words if word not in folders)
    options = {normalise(key): None if value == "null" else value for key, _, value in pairs}
    # Path.expanduser would raise for a name such as ~nobody.
    report(Path(expanduser(folders[0])), **options)  # noqa: PTH111
