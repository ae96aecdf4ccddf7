"""A single run, from its request to its folder."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack

from fedro_flwr._util.words import printable
from fedro_flwr.commands import display
from fedro_flwr.compose.request import Request
from fedro_flwr.errors import UsageError
from fedro_flwr.simulation.parts import check_unedited, forget_earlier_runs
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder


def run_single(request: Request, prepare: Callable[[], object]) -> tuple[Run, Exception | None]:
    """The run, and what it raised if it failed. `prepare` is called if there is work to do."""
    settings, error = request.settings, None
    out = Folders(request.out).of(settings) if request.is_parent else request.out
    with RunFolder.claim(out, settings, request.overwrite) as folder:
        for warning in folder.warnings:
            display.warn(warning)
        if folder.done:
            print("This run has ended already; its result follows.")
        else:
            error = _simulate(folder, prepare)
        run = Run.open(out)
        if run.status != "failed":
            from fedro_flwr.reporting.curves import save_curve

            save_curve(run)
    for caveat in run.caveats:
        display.warn(caveat)
    return run, error


def _simulate(folder: RunFolder, prepare: Callable[[], object]) -> Exception | None:
    settings, checkpoint = folder.settings, folder.checkpoint()
    prepare()
    forget_earlier_runs(settings)  # in a notebook, and under Hydra's basic launcher, there are some
    from fedro_flwr.simulation.loop import Simulation

    try:
        with ExitStack() as stack:
            engine = None
            if settings.execution.engine == "ray":
                from fedro_flwr.simulation.ray_engine import ray_engine

                engine = stack.enter_context(ray_engine(settings, display.warn))
            simulation = Simulation(settings, checkpoint, engine)
            check_unedited(settings)
            said = _say(simulation.notes, ())
            show = stack.enter_context(display.progress_bar(settings, checkpoint))
            while True:
                progress = simulation.advance()
                folder.record(progress)
                said = _say(progress.notes, said)
                show(progress)
                if progress.result:
                    return None
    except UsageError:
        raise
    except Exception as error:
        folder.fail(f"{type(error).__name__}: {error}", traceback.format_exc())
        return error


def _say(notes: tuple[str, ...], said: tuple[str, ...]) -> tuple[str, ...]:
    for note in notes[len(said) :]:
        print(printable(note))
    return notes
