"""The run command. Sweeps leave it through Hydra's launcher; a single run is carried out here."""

import os
import sys
import traceback
from contextlib import ExitStack
from dataclasses import replace

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from fedro_flwr.commands import display
from fedro_flwr.compose.cli import launch
from fedro_flwr.compose.tree import from_tree
from fedro_flwr.cores import default_threads
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings
from fedro_flwr.simulation.process import tune_process
from fedro_flwr.store import Run
from fedro_flwr.store.identity import cell_name
from fedro_flwr.store.writing import RunFolder


def main() -> int:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    try:
        launch(_job)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        return 130
    return 0


def _job(cfg: DictConfig) -> None:
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN  # under a launcher other than ours
    request = from_tree(cfg, sweep=in_sweep)
    settings = request.settings
    if in_sweep:
        request = replace(request, out=request.out / cell_name(settings.identity()))
    for notice in request.notices:
        print(f"warning: {notice}", file=sys.stderr)
    if request.dry_run:
        from fedro_flwr.sweep.estimate import describe_run

        print(display.heading(settings), describe_run(settings), sep="\n")
        return

    with RunFolder.claim(request.out, settings) as folder:
        if folder.done:
            print("This run has ended already; its result follows.")
        else:
            _simulate(settings, folder)
        run = Run.open(request.out)
        if run.status != "failed":
            from fedro_flwr.reporting.curves import save_curve

            save_curve(run)
    print(display.summary(run))
    if run.status == "failed":
        raise SystemExit(1)


def _simulate(settings: Settings, folder: RunFolder) -> None:
    tune_process(default_threads())
    from fedro_flwr.simulation.loop import Simulation

    try:
        with ExitStack() as stack:
            engine = None
            if settings.execution.engine == "ray":
                from fedro_flwr.simulation.ray_engine import ray_engine

                engine = stack.enter_context(ray_engine(settings))
            simulation = Simulation(settings, folder.checkpoint(), engine)
            show = stack.enter_context(display.progress_bar(settings))
            while True:
                progress = simulation.advance()
                folder.record(progress)
                show(progress.rows)
                if progress.result:
                    return
    except UsageError:
        raise
    except Exception as error:
        folder.fail(f"{type(error).__name__}: {error}", traceback.format_exc())
