"""The backdoor exam's cells, and the summary with which its report begins."""

import pandas as pd
import pytest

from fedro_flwr.compose.app import requests_of
from fedro_flwr.reporting import report
from tests.reporting.folders import grid, write_run


def test_the_exam_gives_any_rule_each_backdoor_on_both_kinds_of_data_beside_the_oracle():
    requests, invalid = requests_of(["experiment=backdoors", "strategy=krum", "seed=0"], {})
    cells = [request.settings for request in requests]
    assert not invalid
    assert len({(s.strategy.name, s.attack.name, s.alpha) for s in cells}) == len(cells) == 16
    assert {(s.attack.options["local_steps"], s.attacker_data) for s in cells} == {(15, "copied")}


def test_the_summary_has_the_worst_backdoor_and_the_mean_rates(tmp_path):
    rules, attacks = ["krum", "oracle"], ["dba", "neurotoxin"]
    for cell in grid(strategy=rules, attack=attacks, alpha=[0.3, 1000.0], seed=[0, 1]):
        is_dba, heard = cell["attack"] == "dba", cell["strategy"] == "krum"
        success = heard * (0.2 + 0.4 * is_dba + 0.1 * cell["seed"] + 0.2 * (cell["alpha"] < 1))
        result = {"attack_success_at_stop": success, "backdoor_rounds": heard * (3 - 2 * is_dba)}
        result |= {"true_positive_rate": 0.5 * is_dba, "false_positive_rate": 0.1}
        write_run(tmp_path, 0.8 + 0.1 * is_dba, result=result, attack_stop=2, **cell)
    report(tmp_path)
    lines = pd.read_csv(tmp_path / "table.csv").dropna(subset="rule").set_index("rule")
    krum = lines.loc["krum"]
    assert [*krum.success] == pytest.approx([85, 65])
    assert [*krum.under] == ["dba", "dba"]
    assert [*krum[["score", "lasts", "caught", "false alarms"]].iloc[0]] == [85, 3, 25, 10]
    assert [*lines.loc["oracle", "success"]] == [0, 0]
