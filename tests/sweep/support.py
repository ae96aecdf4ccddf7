import time
from contextlib import suppress
from io import StringIO

import psutil
from rich.console import Console

from fedro_flwr.settings import Execution, Part, Resources, Settings
from fedro_flwr.store.layout import MODEL
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.runner import run_cells
from fedro_flwr.sweep.view import View

TARGET = "tests.sweep.models.Model"


def small(seed=0, rounds=6, resources=None, **options):
    """A run with client state, whose every round is reported and checkpointed."""
    resources = Resources(**{"max_cpus": 2, "retries": 1, **(resources or {})})
    execution = Execution(device="cpu", checkpoint_seconds=0, resources=resources)
    return Settings(
        n=6,
        f=1,
        fhat=1,
        sample=5,
        momentum=0.5,
        seed=seed,
        rounds=rounds,
        model=Part(TARGET, options),
        execution=execution,
    )


class Watcher(View):
    """Keeps what is shown, and calls `on_round(cell, round)` as progress is recorded."""

    def __init__(self, on_round=lambda cell, round_: None):
        self._text, self._on_round, self.beginnings = StringIO(), on_round, []
        super().__init__(Console(file=self._text, force_terminal=False))

    @property
    def text(self):
        return self._text.getvalue()

    def began(self, cell, round_):
        super().began(cell, round_)
        self.beginnings.append((cell, round_))

    def advanced(self, cell, progress):
        super().advanced(cell, progress)
        for row in progress.rows:
            self._on_round(cell, row["round"])


def sweep(plan, view=None, publish=lambda out, runs: None):
    view = view or Watcher()
    enrol(plan, view.warn)
    run_cells(plan, view, publish)
    return view


def outcome(path):
    """All of a run that must not depend on how it was carried out."""
    rows = [{k: v for k, v in row.items() if "seconds" not in k} for row in Run.open(path).rounds]
    return repr(rows), (path / MODEL).read_bytes()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
