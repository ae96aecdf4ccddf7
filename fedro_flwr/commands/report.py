"""The command line of `python -m fedro_flwr.report`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from fedro_flwr.errors import UsageError
from fedro_flwr.reporting.words import printable

USAGE = "usage: python -m fedro_flwr.report DIR [rows=KEY,...] [columns=KEY,...]"
HELP = f"""{USAGE}

Writes the tables, figures and report.html of the run or sweep in DIR, finished or not.

  rows=fhat         the settings down the table
  columns=f,alpha   the settings across it
  paper=true        set the paper's Table 3 beside the results
  note=TEXT         a sentence to show under the tables"""


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(HELP)
        return 0
    try:
        folder, options = _parse(arguments)
        from fedro_flwr.reporting.build import build  # matplotlib is slow to import

        build(folder, options)
    except UsageError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(arguments: Sequence[str]) -> tuple[Path, dict[str, str]]:
    folders = [word for word in arguments if "=" not in word or Path(word).is_dir()]
    if len(folders) != 1:
        raise UsageError(f"give one folder, not {len(folders)}; {USAGE}")
    pairs = (word.partition("=") for word in arguments if word not in folders)
    return Path(folders[0]).expanduser(), {key: value for key, _, value in pairs}
