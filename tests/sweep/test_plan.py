import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution, Settings
from fedro_flwr.store.writing import RunFolder
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Plan


def test_cells_are_labelled_by_what_differs(tmp_path):
    plan = Plan.of(tmp_path, [Settings(n=20, fhat=fhat, lr=lr) for fhat in (3, 4) for lr in (1, 2)])
    labels = ["fhat=3 lr=1", "fhat=3 lr=2", "fhat=4 lr=1", "fhat=4 lr=2"]
    assert [cell.label for cell in plan.cells] == labels


def test_the_same_experiment_is_one_cell_on_the_local_engine(tmp_path):
    on_ray = Settings(execution=Execution(engine="ray"))
    (cell,) = Plan.of(tmp_path, [on_ray, replace(on_ray, execution=Execution(eval_every=5))]).cells
    assert cell.settings == Settings()


def test_the_folder_remembers_every_command(tmp_path):
    first = Plan.of(tmp_path, [Settings(), Settings(seed=1)], experiment="a", report={"rows": "f"})
    second = Plan.of(tmp_path, [Settings(seed=1), Settings(seed=2)])
    for plan in (first, second):
        enrol(plan)
    names = [cell.path.name for cell in (*first.cells, second.cells[1])]
    expected = {"format": 4, "experiment": "a", "report": {"rows": "f"}, "cells": names}
    assert json.loads((tmp_path / "sweep.json").read_text()) == expected


def test_commands_that_start_together_take_turns_at_the_plan(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(enrol, (Plan.of(tmp_path, [Settings(seed=k)]) for k in range(8))))
    assert len(json.loads((tmp_path / "sweep.json").read_text())["cells"]) == 8


def test_a_single_run_s_folder_is_refused(tmp_path):
    with RunFolder.claim(tmp_path, Settings()) as folder:
        folder.fail("anything")
    with pytest.raises(UsageError, match="single run"):
        enrol(Plan.of(tmp_path, [Settings()]))
    assert not (tmp_path / "sweep.json").exists()
