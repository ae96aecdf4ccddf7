"""Whole reports, from folders on disk."""

import csv
import gc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedro_flwr.commands.report import main
from fedro_flwr.reporting import report
from fedro_flwr.reporting.build import survey
from fedro_flwr.reporting.results import write_results
from fedro_flwr.store.lock import locked
from tests.reporting.folders import grid, write_plan, write_run


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def figures(folder):
    return {file.name for file in (folder / "figures").iterdir()}


def test_a_sweep_is_reported_while_it_runs(tmp_path, capsys):
    statuses = ["finished", "diverged", "finished", "finished", "failed", "unfinished"]
    cells = grid(fhat=[0, 4, 5], f=[0, 4])
    runs = [
        write_run(tmp_path, 0.8 - cell["fhat"] / 100, status, **cell)
        for cell, status in zip(cells, statuses, strict=True)
    ]
    write_plan(tmp_path, [runs[0].path.name, "later"], "table3", paper=True, note="Short runs.")
    with (runs[-1].path / "rounds.csv").open("a") as file:
        file.write("4,0.")
    (tmp_path / "figures").mkdir()
    for name in ("attacks.png", "curves-page2.pdf", "curves-2024.png"):
        (tmp_path / "figures" / name).touch()

    with locked(tmp_path), locked(runs[-1].path):
        path = report(tmp_path)

    out = capsys.readouterr().out
    assert "7 runs: 3 finished, 1 diverged, 1 failed, 1 unfinished, 1 not started" in out
    assert re.search(r"^4 +76.00 \(−4.00\) +76.80 \(−1.96\) +76.00 +74.19$", out, re.MULTILINE)
    assert f"{runs[4].path.name} failed: RuntimeError: out of memory" in out
    assert str(path) in out
    for name in ("table.md", "table.tex", "report.html"):
        text = (tmp_path / name).read_text("utf-8")
        assert "76.80" in text
        assert "Short runs." in text
    assert read_csv(tmp_path / "table.csv")[1]["f=0 drop"] == "-4.0"
    assert sorted(line["status"] for line in read_csv(tmp_path / "results.csv")) == sorted(statuses)
    names = ("tradeoff", "heatmap", "curves", "error_ratio", "spread", "classes")
    ours = {f"{name}.{kind}" for name in names for kind in ("png", "pdf")}
    assert figures(tmp_path) == ours | {"curves-2024.png"}
    links = re.findall(r'(?:src|href)="(.{22})', path.read_text("utf-8"))
    assert links == ["data:image/png;base64,"] * len(names)


def test_a_report_leaves_the_garbage_collector_as_it_was(tmp_path):
    before = gc.get_threshold()
    with pytest.raises(ValueError, match="holds no runs"):
        report(tmp_path)
    assert gc.get_threshold() == before


def test_the_command_reports_on_one_run_without_torch_ray_or_hydra(tmp_path):
    run = write_run(tmp_path, 0.9375)
    command = [sys.executable, "-X", "importtime", "-m", "fedro_flwr.report", run.path]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8", check=True)
    assert "93.75" in done.stdout
    assert "\x1b" not in done.stdout
    assert not re.search(r"\| +(torch|ray|hydra|flwr|matplotlib\.pyplot)$", done.stderr, re.M)
    assert {"curves.pdf", "error_ratio.png", "classes.png"} <= figures(run.path)


def test_quadratic_runs_are_set_against_the_theorems(tmp_path, capsys):
    # Theorem 4's floor at n = 16, f = 0, f̂ = 4 and G = 1 is 4/12.
    rows = [{"round": t, "w": 1.0, "grad_sq": 1 / 3, "gap": 1 / 6} for t in range(4)]
    settings = {"data": "quadratic", "f": 0, "attack": "none", "batch_size": None}
    write_run(tmp_path, None, rows=rows, **settings)
    report(tmp_path)
    assert "accuracy" not in capsys.readouterr().out
    assert read_csv(tmp_path / "table.csv")[0]["measured"] == "0.333333"
    assert figures(tmp_path) == {"theorem4.png", "theorem4.pdf"}


def test_any_metric_of_a_task_can_be_reported(tmp_path, capsys):
    for fhat in (4, 5):
        result = {"gap": fhat / 8, "grad_sq": fhat / 4, "w": -1.0}
        write_run(tmp_path, 0, result=result, data="quadratic", fhat=fhat)
    assert main([str(tmp_path), "metric=gap"]) == 0
    assert "0.625 (+0.125)" in capsys.readouterr().out
    assert {"tradeoff.png"} <= figures(tmp_path)
    line = read_csv(tmp_path / "results.csv")[1]
    assert (line["gap"], line["grad_sq"], line["w"]) == ("0.625", "1.25", "-1.0")


def test_results_can_be_written_without_matplotlib():
    code = "import sys, fedro_flwr.reporting.results; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_sweep_in_which_everything_failed_still_has_a_report(tmp_path, capsys):
    for fhat in range(7):
        write_run(tmp_path, status="failed", fhat=fhat)
    assert main([str(tmp_path), "rows=f", "columns=[fhat]"]) == 0
    out = capsys.readouterr().out
    assert "4" + "  failed" * 7 in out
    assert "and 2 more" in out
    assert (tmp_path / "report.html").read_text("utf-8").count("out of memory") == 7


@pytest.mark.parametrize(
    ("name", "content", "runs_left"),
    [
        ("result.json", "{", 2),
        ("result.json", '{"format": 1}', 2),
        ("result.json", '{"format": 1, "status": "finished", "accuracy": NaN}', 2),
        ("result.json", '{"format": 1, "status": "finished", "accuracy": "high"}', 2),
        ("config.yaml", "format: 1", 1),
        ("config.yaml", "some: other program", 1),
        ("rounds.csv", "round,accuracy\n0,junk\n", 2),
    ],
)
def test_a_damaged_cell_is_named_and_hides_no_other(tmp_path, name, content, runs_left):
    write_run(tmp_path)
    damaged = write_run(tmp_path, fhat=5).path
    (damaged / name).write_text(content)
    runs, _, problems = survey(tmp_path)
    assert (len(runs), sum(run.has_result for run in runs)) == (
        runs_left,
        1 + (name == "rounds.csv"),
    )
    assert [damaged.name in problem for problem in problems] == [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one folder"),
        (["absent"], "absent is not a folder"),
        (["empty"], "empty holds no runs"),
        (["."], "did you mean sweep?"),
        (["sweep", "rows=alfa"], "unknown setting 'alfa'; did you mean 'alpha'?"),
        (["sweep", "colums=f"], "did you mean 'columns'?"),
        (["sweep", "rows=f", "columns=f"], "f is named twice"),
        (["sweep", "metric=acuracy"], "did you mean 'accuracy'?"),
        (["sweep", "metric=sprad:max"], "did you mean 'spread'?"),
        (["sweep", "metric=spread:last"], "the colon takes mean, max, min"),
        (["sweep", "metric=status"], "unknown metric 'status'"),
        (["sweep", "width=1"], "width must be column"),
        (["sweep", "plus_minus=sem"], "plus_minus must be"),
        (["sweep", "paper=maybe"], "paper must be true or false"),
    ],
)
def test_mistakes_get_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_run(tmp_path / "sweep")
    write_plan(tmp_path / "sweep")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "sweep" / "results.csv").exists()


def test_a_file_that_cannot_be_written_is_named(tmp_path, capsys):
    write_run(tmp_path)
    (tmp_path / "table.md").mkdir()
    assert main([str(tmp_path)]) == 2
    assert f"cannot write {tmp_path / 'table.md'}" in capsys.readouterr().err


def test_options_override_the_sweeps(tmp_path):
    for cell in grid(fhat=[4, 5], f=[0, 4]):
        write_run(
            tmp_path, rows=[{"round": t} for t in range(4)], result={"class_counts": []}, **cell
        )
    write_plan(tmp_path, rows=["fhat"], columns=["f", "attack.z"], paper=True, note="Hi.")
    report(tmp_path)
    assert "f=4 paper" in read_csv(tmp_path / "table.csv")[0]
    report(tmp_path, rows="F", paper="false")
    assert [*read_csv(tmp_path / "table.csv")[0]][:3] == ["f", "fhat=4", "fhat=5"]
    assert "Hi." in (tmp_path / "table.md").read_text("utf-8")


def test_results_has_a_line_for_each_run(tmp_path):
    runs = [
        write_run(tmp_path, 0.75, fhat=10, n=21, pre=("arc", "nnm")),
        write_run(tmp_path, status="failed", fhat=2, n=21, result={"error": "=1+1"}),
    ]
    path = write_results(tmp_path, runs)
    assert path.read_text().startswith("strategy,attack,n,f,fhat,alpha,seed,status,accuracy,")
    keys = ("fhat", "status", "accuracy", "pre", "error", "cell")
    assert [[line[key] for key in keys] for line in read_csv(path)] == [
        ["2", "failed", "", "[]", "'=1+1", runs[1].path.name],
        ["10", "finished", "0.75", "[arc,nnm]", "", runs[0].path.name],
    ]


def test_two_writers_of_results_do_not_collide(tmp_path):
    runs = [write_run(tmp_path, seed=seed) for seed in range(2)]
    with ThreadPoolExecutor(2) as pool:
        paths = pool.map(lambda _: write_results(tmp_path, runs), range(20))
        assert {len(read_csv(path)) for path in paths} == {2}


def test_a_rule_can_be_called_ours_and_put_where_its_author_wants(tmp_path, capsys):
    for k, rule in enumerate(["mine.rule", "cwtm", "mean", "krum"]):
        for seed in range(2):
            write_run(tmp_path, 0.9 - k / 10, strategy=rule, seed=seed)
    assert main([str(tmp_path), "names=mine.rule:Ours, mean:FedAvg", "order=krum,Ours"]) == 0
    shown = [line["strategy"] for line in read_csv(tmp_path / "table.csv")]
    assert shown == ["krum", "Ours", "FedAvg", "cwtm"]
    assert r"Ours & \textbf{90.00}" in (tmp_path / "table.tex").read_text()
    assert "| Ours | **90.00** ± 0.00 |" in (tmp_path / "table.md").read_text("utf-8")

    for words, message in {
        "names=mine.rul:Ours": "did you mean 'mine.rule'",
        "order=cwtn": "did you mean 'cwtm'",
        "names=krum:cwtm": "two rules or attacks the name cwtm",
        "names=Ours": "names must be a list such as",
    }.items():
        assert main([str(tmp_path), words]) == 2
        assert message in capsys.readouterr().err


def test_seeds_from_before_and_after_a_change_of_the_default_are_one_cell(tmp_path):
    write_run(tmp_path, 0.5, seed=0, missing="byzantine")
    write_run(tmp_path, 0.7, seed=1, missing="honest")
    report(tmp_path)
    assert [line["accuracy"] for line in read_csv(tmp_path / "table.csv")] == ["60.0"]


def test_runs_that_differ_in_what_silence_counts_for_are_never_pooled(tmp_path):
    rows = [{"round": t, "missing": 4 * bool(t)} for t in range(4)]
    for rule, missing, accuracy in (
        ("oracle", "honest", 0.9),
        ("cwtm", "honest", 0.8),
        ("cwtm", "byzantine", 0.3),
    ):
        write_run(tmp_path, accuracy, rows=rows, strategy=rule, attack="silent", missing=missing)
    report(tmp_path)
    summaries = [line for line in read_csv(tmp_path / "table.csv") if line["rule"] == "cwtm"]
    assert sorted(line["worst case"] for line in summaries) == ["30.0", "80.0"]
