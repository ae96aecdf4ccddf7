import json
import os
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from fedro_flwr._util.files import StorageError
from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part, Settings
from fedro_flwr.store.checkpoint import Checkpoint
from fedro_flwr.store.layout import CHECKPOINT, CONFIG, RESULT
from fedro_flwr.store.lock import locked
from fedro_flwr.store.reading import Run
from fedro_flwr.sweep.plan import Plan
from tests.sweep.support import TARGET, Watcher, outcome, small, sweep


@pytest.fixture(scope="module")
def rough(cluster, tmp_path_factory):
    """One sweep on two actors in which everything goes wrong."""
    out, witness = tmp_path_factory.mktemp("sweep"), tmp_path_factory.mktemp("witness")
    grid = {
        "unbroken": small(),
        "raises": small(fault="raise"),
        "killed": small(witness=str(witness)),
        "crashes": small(fault="crash", resources={"retries": 0}),
        "misused": replace(small(), model=Part("nowhere.Model")),
        "taken": small(seed=1),
        "last": small(seed=2),
    }
    plan = Plan.of(out, grid.values())
    cells = SimpleNamespace(**dict(zip(grid, plan.cells, strict=True)))
    kills, published = [], []

    def kill(cell, round_):
        if cell == cells.killed and round_ == 3 and not kills:
            kills.append(int(next(witness.iterdir()).name))
            os.kill(kills[0], signal.SIGKILL)

    with locked(cells.taken.path):
        view = sweep(plan, Watcher(kill), lambda out, runs: published.append(runs))
    return SimpleNamespace(cells=cells, view=view, published=published, out=out)


def beginnings(view, cell):
    return [round_ for each, round_ in view.beginnings if each == cell]


def test_a_killed_cell_resumes_to_the_same_bits(rough):
    first, second = beginnings(rough.view, rough.cells.killed)
    assert (first, second >= 3) == (0, True)
    assert outcome(rough.cells.killed.path) == outcome(rough.cells.unbroken.path)


def test_failing_cells_keep_their_causes_and_stop_no_other(rough):
    raises, crashes = (Run.open(c.path).result for c in (rough.cells.raises, rough.cells.crashes))
    assert raises["status"] == crashes["status"] == "failed"
    assert "the gears are jammed" in raises["error"]
    assert "in forward" in raises["traceback"]
    assert "process died" in crashes["error"]
    assert rough.cells.last.done
    assert "3 of 6 done, 3 failed, 1 more left to other commands" in rough.view.text


def test_only_what_could_be_an_accident_is_retried(rough):
    assert len(beginnings(rough.view, rough.cells.raises)) == 2
    assert len(beginnings(rough.view, rough.cells.misused)) == 1


def test_a_cell_that_another_command_holds_is_left_to_it(rough):
    assert not (rough.cells.taken.path / CONFIG).exists()
    assert not any("in use" in cause for cause in rough.view.failures)


def test_results_are_published_along_the_way_and_at_the_end(rough):
    assert len(rough.published[0]) < 6
    assert sorted(run.status for run in rough.published[-1]) == ["failed"] * 3 + ["finished"] * 3


def test_finished_cells_need_no_ray(rough, monkeypatch):
    monkeypatch.delattr(ActorPool, "start")
    view = sweep(Plan.of(rough.out, [small(), small(seed=2)]))
    assert "2 done already" in view.text


@pytest.fixture(scope="module")
def second(rough, tmp_path_factory):
    """A later command, on one actor. Its last cell meets a full disk after round 3."""
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    one, witness = {"max_cpus": 1}, tmp_path_factory.mktemp("witness")
    grid = [small(0, 6, one), small(0, 6, one, witness=str(witness)), small(0, 9, one)]
    plan = Plan.of(
        rough.out, [*grid, *(small(10 + i, 1, one) for i in range(48)), small(3, 6, one)]
    )
    old, twin, longer, *short, full = plan.cells
    written, memory = (old.path / RESULT).stat().st_mtime_ns, []

    def watch(cell, round_):
        if cell in short and round_ == 1:
            actor = psutil.Process(int(next(witness.iterdir()).name))
            memory.append(actor.memory_info().rss)
        if cell == full and round_ == 3:
            (cell.path / f".{CHECKPOINT}.partial").symlink_to("/dev/full")

    view = Watcher(watch)
    with pytest.raises(StorageError) as error:
        sweep(plan, view)
    cells = SimpleNamespace(old=old, twin=twin, longer=longer, full=full)
    return SimpleNamespace(
        cells=cells, view=view, written=written, memory=memory, error=error.value
    )


def test_a_later_command_runs_only_what_is_missing(rough, second):
    assert not beginnings(second.view, second.cells.old)
    assert (second.cells.old.path / RESULT).stat().st_mtime_ns == second.written
    assert len(json.loads((rough.out / "sweep.json").read_text())["cells"]) == 7 + 51


def test_one_actor_agrees_with_two(second):
    assert outcome(second.cells.twin.path) == outcome(second.cells.old.path)


def test_more_rounds_continue_from_the_shorter_cell(second):
    assert beginnings(second.view, second.cells.longer) == [6]
    assert [row["round"] for row in Run.open(second.cells.longer.path).rounds] == [*range(10)]


def test_memory_is_flat_over_48_cells(second):
    assert second.memory[47] - second.memory[7] < 8 * 2**20


def test_a_full_disk_ends_the_sweep_and_spares_the_checkpoint(second):
    assert "No space left" in str(second.error)
    assert Checkpoint.read(second.cells.full.path).round == 3
    with locked(second.cells.full.path):
        assert Run.open(second.cells.full.path).status == "unfinished"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cells_share_a_real_gpu(cluster, tmp_path):
    shared = small(resources={"gpus": 0.5, "max_gpus": 1}).execution
    execution = replace(shared, device="cuda", checkpoint_seconds=1)
    plan = Plan.of(tmp_path, [Settings(seed=seed, execution=execution) for seed in (0, 1)])
    sweep(plan)
    assert all(Run.open(cell.path).measured("accuracy") > 0.8 for cell in plan.cells)


def test_each_cell_starts_afresh_and_a_damaged_one_is_named_and_mended(cluster, tmp_path):
    """The rule keeps a count in its module, and the cells differ in nothing that matters."""
    one, rule = {"max_cpus": 1}, Part("tests.sweep.counting.rule")
    grid = [replace(small(0, 2, one, fault=name), strategy=rule) for name in ("a", "b")]
    first, second = (plan := Plan.of(tmp_path, grid)).cells
    sweep(plan)
    whole = outcome(first.path)
    assert outcome(second.path) == whole

    (first.path / RESULT).write_text("")
    view = sweep(plan)
    assert f"warning: {first.path / RESULT} is damaged (it is empty)" in view.text
    assert view.beginnings == [(first, 2)]
    assert (outcome(first.path), Run.open(first.path).damage) == (whole, [])

    longer = Plan.of(tmp_path, [grid[0], replace(grid[1], rounds=3)], overwrite=True)
    assert [round_ for _, round_ in sweep(longer).beginnings] == [0, 0]


def test_overwrite_discards_nothing_if_no_cell_can_start(cluster, tmp_path):
    plan = Plan.of(tmp_path, [small(rounds=1)])
    sweep(plan)
    (cell,) = plan.cells
    before, edited = outcome(cell.path), replace(cell.settings, code={TARGET: "another"})
    with pytest.raises(UsageError, match=r"was edited.*nothing was discarded"):
        sweep(replace(plan, cells=(replace(cell, settings=edited),), overwrite=True))
    assert outcome(cell.path) == before
