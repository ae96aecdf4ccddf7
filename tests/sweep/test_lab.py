import re

import numpy as np
import pytest

from fedro_flwr import lab
from fedro_flwr.reporting import report
from tests.data.tables import patients


def test_functions_and_a_dataframe_made_on_the_spot_reach_the_actors(cluster, tmp_path):
    rules = [lambda updates, fhat: np.median(updates, axis=0), lambda updates, fhat: 0 * updates[0]]
    words = ["data.label=Outcome", "data.client=Site", "rounds=3", "f=1", "fhat=1", "device=cpu"]
    keys = {"data": patients(), "data.drop": ["Cost", "Seen"], "data.missing": [-1, -2]}
    table = lab.sweep(
        *words, "resources.max_cpus=1", strategy=rules, seed=range(2), out=tmp_path, **keys
    )

    assert table.strategy.tolist() == ["notebook.lambda"] * 2 + ["notebook.lambda_2"] * 2
    assert table.equals(lab.load(tmp_path))
    alone = lab.run(*words, strategy=rules[0], seed=1, **keys)
    assert np.isclose(table.loss[1], alone.metrics["loss"])


def test_the_report_sets_each_hospital_alone_beside_the_federation(cluster, tmp_path):
    words, frame = ["data.label=Outcome", "data.client=Site", "rounds=4", "device=cpu"], patients()
    frame.loc[frame.Site == "Graz", "Outcome"] = frame.Outcome.map({"ill": "well", "well": "ill"})
    keys = {"data": frame, "lr": 0.3, "f": 0}
    lab.sweep(*words, "resources.max_cpus=1", fhat=[1, 2], out=tmp_path, **keys)
    report(tmp_path)

    table = (tmp_path / "table.md").read_text("utf-8").partition("Who pays")[2]
    assert re.search(r"client +\| +rows +\| +alone +\| +FedAvg +\| +f̂ = 1 +\| +f̂ = 2", table)
    alone, fedavg = map(float, re.search(r"Graz.*", table)[0].split("|")[2:4])
    plain = lab.run(*words, strategy="mean", fhat=0, weights="size", **keys).metrics
    expected = 100 * plain["client_accuracy"][plain["clients"].index("Graz")]
    assert fedavg == pytest.approx(expected, abs=0.05)
    assert alone > 70 > 40 > fedavg  # its labels are the reverse of the others'
    assert "Who pays, by AUROC" in table
