from io import StringIO

import pytest
from rich.console import Console

from fedro_flwr._util.words import duration
from fedro_flwr.settings import Settings
from fedro_flwr.settings.metrics import ACCURACY
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep import view as views
from fedro_flwr.sweep.plan import Plan
from fedro_flwr.sweep.tally import Tally


@pytest.fixture
def cells(tmp_path):
    return Plan.of(tmp_path, [Settings(seed=seed, rounds=100) for seed in range(4)]).cells


def test_time_left_counts_only_rounds_that_this_command_ran(cells):
    tally = Tally(cells, cells[1:], clock=iter([50, 60]).__next__)
    tally.began(cells[1], 80)
    assert tally.seconds_left() is None
    tally.advanced(cells[1], 90)  # 10 rounds in 10 seconds
    assert tally.seconds_left() == 210
    assert tally.fraction == pytest.approx(190 / 400)
    tally.ended(cells[2], failed=True)
    assert tally.seconds_left() == 110
    assert str(tally) == "1 of 4 done, 1 running, 1 failed"


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.2, "1 s"), (59, "59 s"), (600, "10 min"), (9e3, "2.5 h"), (1e5, "28 h"), (1e6, "12 days")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_gets_bars_and_a_pipe_plain_lines(cells, terminal, monkeypatch):
    monkeypatch.setattr("fedro_flwr.board.monotonic", iter(range(0, 10_000, 100)).__next__)
    screen = StringIO()
    view = views.View(Console(file=screen, force_terminal=terminal, _environ={"TERM": "xterm"}))
    with view.showing(cells, cells):
        for cell in cells[:3]:
            view.began(cell, 0)
        rows = [{"round": 7, "accuracy": 0.5}, {"round": 8, "accuracy": None}]
        view.advanced(cells[0], Progress(rows, (ACCURACY,)))
        view.ended(
            cells[1], Run(cells[1].path, {}, {"status": "diverged", "accuracy": 0.1}, (ACCURACY,))
        )
        view.failed(cells[2], "[bold] is not markup\nsecond line")
        view.tick()
    shown = screen.getvalue()
    assert "[1/4] seed=1: accuracy 10.00%, diverged" in shown
    assert "[2/4] seed=2: failed: [bold] is not markup" in shown
    assert "1 of 4 done, 1 running, 1 failed, " in shown
    assert ("8/100  seed=0  accuracy 50.00% at round 7" in shown) == ("\x1b" in shown) == terminal
    assert view.failures == {"[bold] is not markup": ["seed=2"]}
