"""The run command. It plays a single run, and Hydra's launcher takes a sweep to `sweep`."""

import sys
from textwrap import fill

from fedro_flwr._util.cores import default_threads
from fedro_flwr.commands.exits import exit_status, how_to_resume
from fedro_flwr.commands.help import describe_keys
from fedro_flwr.compose.app import launch
from fedro_flwr.compose.groups import GROUPS, built_in
from fedro_flwr.compose.request import Request
from fedro_flwr.data.options import DataSetOptions, TableOptions
from fedro_flwr.errors import UsageError
from fedro_flwr.lab import display
from fedro_flwr.lab.single import run_single
from fedro_flwr.settings import Command, Execution, ReportOptions, Resources, Settings
from fedro_flwr.simulation.process import set_switches, tune_process
from fedro_flwr.sweep.estimate import describe_run

_USAGE = """\
Train against Byzantine clients:  python -m fedro_flwr.run strategy=krum_nnm fhat=5
Run all combinations, on Ray:     python -m fedro_flwr.run -m fhat='range(0,8)' f=0,4
Take the keys from a file:        python -m fedro_flwr.run experiment=mine.yaml
Show the keys' values, and stop:  python -m fedro_flwr.run data=cifar10 --cfg job

Type each key as key=value. The lists below show each key with its default; null means unset."""


def main() -> int:
    set_switches()
    if {"-h", "--help"} & set(sys.argv[1:]):
        return exit_status(lambda: print(_help()))
    return exit_status(lambda: launch(_job), how_to_resume(sys.argv))


def _help() -> str:
    choices = (
        fill(", ".join(built_in(g)), 100, initial_indent=f"  {g:12}", subsequent_indent=" " * 14)
        for g in GROUPS
    )
    sections = {
        "Choices. Set their options as in attack.z=1 or data.root=PATH": "\n".join(choices),
        "The experiment, with the defaults of data=digits": describe_keys(Settings),
        "Reading a table, with data=table": describe_keys(TableOptions, "data."),
        "Further keys of data=huggingface": describe_keys(DataSetOptions, "data."),
        "How the command runs": f"{describe_keys(Command)}\n{describe_keys(Execution)}",
        "What Ray may use, in a sweep or with engine=ray": describe_keys(Resources, "resources."),
        "A sweep's report": describe_keys(ReportOptions, "report."),
    }
    return "\n\n".join([_USAGE, *(f"{title}:\n{text}" for title, text in sections.items())])


def _job(request: Request) -> None:
    settings = request.settings
    if request.tune:
        raise UsageError("tune needs our own launcher; leave out hydra/launcher=")
    for warning in request.warnings:
        display.warn(warning)
    if request.dry_run:
        print(display.heading(settings), flush=True)
        for line in describe_run(settings):
            print(line, flush=True)
        return

    run, _ = run_single(request, prepare=lambda: tune_process(default_threads()))
    print(display.summary(run))
    if run.status == "failed":
        raise SystemExit(1)
