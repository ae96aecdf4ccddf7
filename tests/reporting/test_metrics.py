"""Several metrics in one table, and metrics that no task declares."""

import pytest

from fedro_flwr import lab
from fedro_flwr.reporting import build, report
from fedro_flwr.settings.metrics import Metric
from tests.reporting.folders import grid, write_plan, write_run
from tests.reporting.test_report import read_csv

SUCCESS = Metric("attack_success", "attack success", percent=True, headline=True)


@pytest.fixture
def tabulated(tmp_path, monkeypatch):
    """A function that gives the rows of table.md for some options. It draws no figures."""
    monkeypatch.setattr(build, "_save", lambda *_: [])

    def rows(**options):
        report(tmp_path, **options)
        lines = (tmp_path / "table.md").read_text("utf-8").splitlines()
        return [line[2:-2].split(" | ") for line in lines if line[:1] == "|" and ":--" not in line]

    return rows


def write_cell(folder, accuracy, success, **cell):
    if cell["attack"] != "backdoor":
        return write_run(folder, accuracy, **cell)
    result = {"attack_success": success, "true_positive_rate": 1 - success, "backdoor_rounds": 7}
    return write_run(folder, accuracy, result=result, more=(SUCCESS,), **cell)


def test_accuracy_and_attack_success_share_a_table(tmp_path, tabulated):
    for cell in grid(strategy=["mean", "krum"], attack=["none", "backdoor"], seed=[0, 1]):
        write_cell(tmp_path, *{"mean": (0.9, 1.0), "krum": (0.7, 0.25)}[cell["strategy"]], **cell)
    assert [[text.removesuffix(" ± 0.00") for text in row[:4]] for row in tabulated()] == [
        ["rule", "none, Acc. ↑", "backdoor, Acc. ↑", "backdoor, ASR ↓"],
        ["mean", "**90.00**", "**90.00**", "100.00"],
        ["krum", "70.00", "70.00", "**25.00**"],
    ]
    krum = read_csv(tmp_path / "table.csv")[1]
    assert (krum["attack=backdoor"], krum["attack_success attack=backdoor"]) == ("70.0", "25.0")


def test_all_metrics_describe_the_runs_at_the_step_size_that_accuracy_chose(tmp_path, tabulated):
    write_cell(tmp_path, 0.9, 0.8, attack="backdoor", lr=0.1)
    write_cell(tmp_path, 0.1, 0.0, attack="backdoor", lr=0.5)
    assert tabulated()[1] == ["90.00 [0.1]", "80.00 [0.1]"]
    assert tabulated(metric="attack_success")[1] == ["80.00 [0.1]"]


def test_an_exam_of_many_rules_puts_them_down_a_shared_table(tmp_path, tabulated):
    for cell in grid(strategy=["oracle", "mean", "krum"], attack=["none", "backdoor"]):
        write_cell(tmp_path, 0.9, 0.25, **cell)
    assert tabulated()[-1][:4] == ["krum", "90.00", "90.00", "25.00"]
    assert tabulated(metric="accuracy")[-1] == ["backdoor", "90.00", "90.00"]


def test_numbers_of_the_result_are_metrics(tmp_path, tabulated):
    write_cell(tmp_path, 0.9, 0.25, attack="backdoor")
    assert tabulated(metric="true_positive_rate,backdoor_rounds,seconds,class_counts.1.2") == [
        ["TPR ↑", "Lifespan ↓", "seconds", "class counts.1.2"],
        ["75.00", "7", "1.5", "5"],
    ]
    assert read_csv(tmp_path / "results.csv")[0]["true_positive_rate"] == "0.75"


def test_columns_of_the_rounds_are_metrics(tmp_path, tabulated):
    rows = [{"round": t, "fit_epsilon": x} for t, x in enumerate([50, 1, 8, 3, None])]
    write_run(tmp_path, rows=rows, rounds=4, strategy="mean")
    write_run(tmp_path, rounds=4, strategy="krum")
    names = ["fit_epsilon", "fit_epsilon:mean", "fit_epsilon:max", "fit_epsilon:min"]
    assert tabulated(metric=names)[1:] == [["mean", "3", "4", "8", "1"], ["krum", *["n/a"] * 4]]
    frame = lab.load(tmp_path, metric=[*names, "fhat"]).set_index("strategy")
    assert frame.loc["mean", names].tolist() == [3, 4, 8, 1]
    assert frame.last_fhat.isna().to_dict() == {"mean": True, "krum": False}


def test_a_metric_of_unknown_direction_earns_no_bold(tmp_path, tabulated):
    for cell in grid(strategy=["mean", "multi_krum"], seed=[0, 1]):
        write_run(tmp_path, result={"mine": len(cell["strategy"])}, **cell)
    assert tabulated(metric="mine")[1:] == [["mean", "4 ± 0"], ["multi_krum", "10 ± 0"]]


def test_a_saved_metric_that_no_run_has_yet_hides_no_table(tmp_path, tabulated, capsys):
    write_run(tmp_path)
    write_plan(tmp_path, metric=["accuracy", "attack_success"])
    assert tabulated()[1] == ["50.00"]
    assert "unknown metric 'attack_success'" in capsys.readouterr().out


def test_each_metric_and_width_has_figures_until_a_later_report_drops_them(tmp_path):
    rows = [{"round": t, "accuracy": t / 4, "fit_epsilon": t} for t in range(4)]
    folder = write_run(tmp_path, rows=rows, result={"class_counts": []}).path
    report(folder, metric="accuracy,fit_epsilon", width="column")
    names = {"curves", "curves-narrow", "curves-of-fit_epsilon", "curves-of-fit_epsilon-narrow"}
    assert {file.stem for file in folder.glob("figures/*.pdf")} == names
    assert b"/MediaBox [ 0 0 234 " in (folder / "figures/curves-narrow.pdf").read_bytes()
    report(folder)
    assert {file.stem for file in folder.glob("figures/*")} == {"curves"}
