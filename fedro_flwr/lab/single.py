"""A single run, from its request to its folder."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING

from fedro_flwr._util.words import duration, printable
from fedro_flwr.board import Board
from fedro_flwr.compose.request import Request
from fedro_flwr.errors import UsageError
from fedro_flwr.lab import display
from fedro_flwr.simulation.status import RunStatus
from fedro_flwr.store.naming import Folders
from fedro_flwr.store.reading import Run
from fedro_flwr.store.writing import RunFolder

if TYPE_CHECKING:
    from fedro_flwr.simulation.loop import Simulation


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
    from fedro_flwr.simulation.loop import Simulation

    try:
        with ExitStack() as stack:
            engine = None
            if settings.execution.engine == "ray":
                from fedro_flwr.simulation.ray_engine import ray_engine

                engine = stack.enter_context(ray_engine(settings, display.warn))
            simulation = Simulation.afresh(settings, checkpoint, engine)
            board = stack.enter_context(Board(keep_bars=True))
            _play(simulation, folder, board, RunStatus(checkpoint.round if checkpoint else 0))
    except UsageError:
        raise
    except Exception as error:
        folder.fail(f"{type(error).__name__}: {error}", traceback.format_exc())
        return error
    return None


def _play(simulation: "Simulation", folder: RunFolder, board: Board, status: RunStatus) -> None:
    """A terminal gets a bar, and a log a line for each tenth of the rounds."""
    for note in (*simulation.notes, display.heading(folder.settings)):
        board.note(printable(note))
    if first := status.round:
        board.say(f"Resumed from the checkpoint of round {first}.")
    rounds, start, result = folder.settings.rounds, monotonic(), None
    while result is None:
        folder.record(progress := simulation.advance())
        for note in progress.notes:
            board.note(printable(note))
        tenth, result = 10 * status.round // rounds, progress.result
        status.update(progress)
        words = f"round {status.round}/{rounds}  {status.score}"
        left = (rounds - status.round) * (monotonic() - start) / max(1, status.round - first)
        board.show(
            None, status.round / rounds, f"{words}, {duration(left)} left" if left else words
        )
        if not board.is_live and 10 * status.round // rounds > tenth:
            board.say(words)
