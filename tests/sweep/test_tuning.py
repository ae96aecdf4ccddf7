import pytest

from fedro_flwr import lab
from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.reporting.frame import cells_frame, runs_frame
from fedro_flwr.reporting.layout import arrange
from fedro_flwr.reporting.scores import Scores
from fedro_flwr.settings import ReportOptions, Settings
from fedro_flwr.settings.metrics import ACCURACY
from fedro_flwr.store.reading import find_runs
from fedro_flwr.sweep.estimate import describe_sweep
from fedro_flwr.sweep.folder import enrol
from fedro_flwr.sweep.plan import Plan
from fedro_flwr.sweep.tuning import SHORTENING, Tuning
from tests.reporting.folders import grid, outcome, write_run

STEPS = [0.05, 0.1, 0.2, 0.5]


def tuning(out, steps=STEPS, fhats=(4, 5)):
    return Tuning(Plan.of(out, [Settings(fhat=k, rounds=3 * SHORTENING) for k in fhats]), steps)


def end_trials(out, fhat, best):
    for lr in STEPS:
        write_run(out / "trials", 0.9 if lr == best else 0.5, fhat=fhat, lr=lr)


def report(runs):
    """The first column of the table beside the paper's, and its notes."""
    cells = cells_frame(runs_frame(runs, ReportOptions(paper=True)), ACCURACY)
    scores = Scores(arrange(cells, ("f", "fhat"), ()), ACCURACY, with_paper=True)
    return [str(entries[0]) for _, entries in scores.tables[0].lines], " ".join(scores.notes())


def test_only_the_winners_run_in_full_and_only_once(cluster, tmp_path, monkeypatch):
    keys = {"tune": [1e-5, 0.1], "rounds": 2 * SHORTENING, "seed": [0, 1], "out": tmp_path}
    table = lab.sweep("device=cpu", "resources.max_cpus=1", **keys)
    assert (table.lr.tolist(), table.rounds_done.tolist()) == ([0.1] * 2, [2 * SHORTENING] * 2)
    assert table.equals(lab.load(tmp_path))
    assert lab.load(tmp_path / "trials").rounds_done.tolist() == [2, 2]
    monkeypatch.delattr(ActorPool, "start")
    assert table.equals(lab.sweep("device=cpu", **keys))


def test_a_cell_waits_for_all_its_trials_whoever_runs_them(tmp_path):
    said = []
    stages = tuning(tmp_path, fhats=(4, 5, 6)).stages(said.append)
    assert len(next(stages).cells) == 12
    for fhat in (4, 5, 6):
        end_trials(tmp_path, fhat, best=0.2)
    write_run(tmp_path / "trials", status="failed", fhat=6, lr=0.5)
    (write_run(tmp_path / "trials", fhat=5, lr=0.5).path / "result.json").unlink()
    assert [cell.label for cell in next(stages).cells] == ["fhat=4 lr=0.2"]
    write_run(tmp_path / "trials", 0.95, fhat=5, lr=0.5)  # Another command ends this trial.
    assert [[cell.label for cell in stage.cells] for stage in stages] == [["fhat=5 lr=0.5"]]
    assert said[-1].startswith("No lr yet for 1 cell")


def test_a_diverged_trial_loses_and_a_tie_goes_to_the_smaller_step(tmp_path):
    end_trials(tmp_path, 4, best=None)
    write_run(tmp_path / "trials", 0.99, "diverged", fhat=4, lr=0.5)
    assert [cell.settings.lr for cell in tuning(tmp_path).chosen().cells] == [0.05]


def test_a_trial_keeps_the_shape_of_the_attack(tmp_path):
    settings = Settings(rounds=10 * SHORTENING, attack_start=9 * SHORTENING)
    trial = Tuning(Plan.of(tmp_path, [settings]), STEPS).trials.cells[0].settings
    assert (trial.rounds, trial.attack_start, trial.attack_stop) == (10, 9, None)


def test_a_dry_run_shows_what_is_chosen_and_what_is_left(tmp_path):
    end_trials(tmp_path, 4, best=0.2)
    plan = Plan.of(tmp_path, [Settings(fhat=k, rounds=3 * SHORTENING) for k in (4, 5)])
    lines = describe_sweep(plan, Tuning(plan, STEPS))
    assert [next(lines), next(lines)] == ["fhat=4 lr=0.2", "fhat=5: trials will choose its lr"]
    assert next(lines) == "2 cells, 2 to run"
    assert next(lines).endswith("8 trials, 4 to run")


def test_the_report_shows_the_latest_choice_and_which_cells_had_none(tmp_path):
    end_trials(tmp_path, 4, best=0.2)
    end_trials(tmp_path, 5, best=0.5)
    for steps in (STEPS[:2], STEPS):
        enrol(tuning(tmp_path, steps).chosen())
    for fhat, lr, accuracy in ((4, 0.05, 0.9), (4, 0.2, 0.6), (5, 0.5, 0.6), (6, 0.1, 0.6)):
        write_run(tmp_path, accuracy, fhat=fhat, lr=lr, rounds=3 * SHORTENING)
    entries, notes = report(find_runs(tmp_path))
    assert entries == ["60.00 [0.2]", "60.00 (+0.00) [0.5]", "60.00 (+0.00) [0.1, no trials]"]
    how = f"the best of 0.05, 0.1, 0.2, 0.5 by test accuracy in trials of 1/{SHORTENING} of the"
    assert f"each cell's lr, {how}" in notes
    assert f"lr = {how} rounds, or 0.1 in 1 of 3 cells (paper: tuned for each cell" in notes


def test_beside_the_paper_a_full_sweep_chooses_for_each_cell():
    best = {0: 0.5, 4: 0.05}
    runs = [outcome(0.9 if c["lr"] == best[c["f"]] else 0.5, **c) for c in grid(f=best, lr=STEPS)]
    entries, notes = report(runs)
    assert [entry.split()[-1] for entry in entries] == ["[0.5]", "[0.05]"]
    assert "each cell's best lr" in notes
    assert "lr = " not in notes
    assert "in 1 of 2 cells (paper: tuned" in report(runs[:-1])[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune=[0.1,0.2]", "tune needs a sweep"),
        ("-m tune=0.1", "two or more"),
        ("-m tune=lr", "tune must be a list of numbers above 0"),
        ("-m tune=[0.1,0]", "tune must be a list of numbers above 0"),
        ("-m tune=0.1,0.2 schedule=theorem5", "nothing to tune"),
        ("-m tune=[0.1,0.2] hydra/launcher=basic", "needs our own launcher"),
    ],
)
def test_what_cannot_be_tuned_is_one_line(command, tmp_path, line, message):
    status, _, error = command(line)
    assert (status, error.count("\n"), [*tmp_path.iterdir()]) == (2, 1, [])
    assert message in error
