"""The command line of `python -m fedro_flwr.redteam`."""

from collections.abc import Sequence

from fedro_flwr.commands.exits import exit_status, how_to_resume
from fedro_flwr.lab.red_team import MOST_TRIALS, TRIALS, red_team
from fedro_flwr.simulation.process import set_switches

_HELP = f"""\
usage: python -m fedro_flwr.redteam [KEY=VALUE ...] [trials={TRIALS}] [out=DIR]

Searches for the worst attack on a rule. It plays every named attack, then `trials` composed ones
({MOST_TRIALS:,} at most), and confirms the worst on seeds that the search did not see.

  python -m fedro_flwr.redteam strategy=trust
  python -m fedro_flwr.redteam experiment=quick strategy=mine.rule trials=100

The keys are those of one run: see python -m fedro_flwr.run --help. The same command resumes, and
so does one with more trials. DIR gets the result, redteam.json, and worst.yaml to replay."""


def main(words: Sequence[str]) -> int:
    set_switches()
    if {"-h", "--help"} & set(words):
        return exit_status(lambda: print(_HELP))
    return exit_status(lambda: red_team(words), how_to_resume(words))
