"""The run command. A single run is carried out here; Hydra's launcher takes a sweep to `sweep`."""

import os
import sys
import traceback
from contextlib import ExitStack
from textwrap import fill

from fedro_flwr.commands import display
from fedro_flwr.commands.exits import exit_status
from fedro_flwr.commands.help import describe_keys
from fedro_flwr.compose.app import launch
from fedro_flwr.compose.groups import GROUPS, built_in
from fedro_flwr.compose.request import Request
from fedro_flwr.cores import default_threads
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Command, Execution, ReportOptions, Resources, Settings
from fedro_flwr.simulation.parts import check_unedited, forget_earlier_runs
from fedro_flwr.simulation.process import tune_process
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder

_USAGE = """\
Train against Byzantine clients:  python -m fedro_flwr.run strategy=krum_nnm fhat=5
Sweep on Ray:                     python -m fedro_flwr.run -m fhat='range(0,8)' f=0,4
Take the keys from a file:        python -m fedro_flwr.run experiment=mine.yaml
Show the keys' values, and stop:  python -m fedro_flwr.run data=cifar10 --cfg job"""


def main() -> int:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    if {"-h", "--help"} & set(sys.argv[1:]):
        return exit_status(lambda: print(_help()))
    but = ", without overwrite," * any("overwrite=" in word for word in sys.argv)
    return exit_status(lambda: launch(_job), f"Run the same command again{but} to go on.")


def _help() -> str:
    choices = (
        fill(", ".join(built_in(g)), 100, initial_indent=f"  {g:12}", subsequent_indent=" " * 14)
        for g in GROUPS
    )
    sections = {
        "Choices. A part's options are set like attack.z=1 or data.root=PATH": "\n".join(choices),
        "The experiment, with the defaults of data=digits": describe_keys(Settings),
        "How it is carried out": f"{describe_keys(Command)}\n{describe_keys(Execution)}",
        "What Ray may use": describe_keys(Resources, "resources."),
        "A sweep's report": describe_keys(ReportOptions, "report."),
    }
    return "\n\n".join([_USAGE, *(f"{title}:\n{text}" for title, text in sections.items())])


def _job(request: Request) -> None:
    settings = request.settings
    for warning in request.warnings:
        display.warn(warning)
    if request.dry_run:
        from fedro_flwr.sweep.estimate import describe_run

        print(display.heading(settings), describe_run(settings), sep="\n")
        return

    out = Folders(request.out).of(settings) if request.is_parent else request.out
    with RunFolder.claim(out, settings, request.overwrite) as folder:
        for warning in folder.warnings:
            display.warn(warning)
        if folder.done:
            print("This run has ended already; its result follows.")
        else:
            _simulate(settings, folder)
        run = Run.open(out)
        if run.status != "failed":
            from fedro_flwr.reporting.curves import save_curve

            save_curve(run)
    print(display.summary(run))
    if run.status == "failed":
        raise SystemExit(1)


def _simulate(settings: Settings, folder: RunFolder) -> None:
    checkpoint = folder.checkpoint()
    tune_process(default_threads())
    forget_earlier_runs(settings)  # under Hydra's basic launcher, cells share this process
    from fedro_flwr.simulation.loop import Simulation

    try:
        with ExitStack() as stack:
            engine = None
            if settings.execution.engine == "ray":
                from fedro_flwr.simulation.ray_engine import ray_engine

                engine = stack.enter_context(ray_engine(settings, display.warn))
            simulation = Simulation(settings, checkpoint, engine)
            check_unedited(settings)
            show = stack.enter_context(display.progress_bar(settings, checkpoint))
            while True:
                progress = simulation.advance()
                folder.record(progress)
                show(progress)
                if progress.result:
                    return
    except UsageError:
        raise
    except Exception as error:
        folder.fail(f"{type(error).__name__}: {error}", traceback.format_exc())
